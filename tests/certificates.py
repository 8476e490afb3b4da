"""A certificate authority for tests."""

from fedbeam.pki.authority import open_authority


class Pki:
    """A CA with a folder for each role. `pki / NAME` is a device's folder."""

    def __init__(self, root):
        self.root = root
        with open_authority(root, create_for_days=30) as authority:
            authority.issue(["cloud"], "server", ["127.0.0.1"], 20)
            authority.issue(["edge0", "edge1"], "edge", ["127.0.0.1"], 15)
            authority.issue(["ue0", "ue1", "ue2"], "ue", [], 10)
            authority.issue(["alice"], "operator", [], 10)

    def __truediv__(self, name):
        return self.root / name

    def renew(self, name, days=25, hosts=None):
        with open_authority(self.root) as authority:
            authority.renew([name], hosts, days)

    def revoke(self, name):
        with open_authority(self.root) as authority:
            authority.revoke([name])
        return self.root / "ca" / "revoked.pem"
