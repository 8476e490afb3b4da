"""Ray-traces a site with Sionna RT, writes its channels and its walks, and trains on both.

    python ray_trace.py --scene munich --out munich

It needs `pip install sionna-rt`, and the command `fedbeam`, which may be in another environment.
examples/README.md describes the files. Lengths are in metres, with z up.
"""

import argparse
import itertools
import shutil
import subprocess
from pathlib import Path

import numpy as np

# For each scene: the base station's position, and the direction that it faces in degrees from x.
SITES = {"munich": ((8.5, 21.0, 27.0), 70.0), "etoile": ((-20.0, 45.0, 8.0), 0.0)}
CARRIER_HZ = 28e9
BANDWIDTH_HZ = 100e6
UE_HEIGHT_M = 1.5
NEAREST_M, FARTHEST_M, HALF_SECTOR_DEG = 10, 200, 60
STEP_S, SPEED_M_PER_S = 0.16, 30 / 3.6
PANEL_ROWS, PANEL_COLUMNS = 4, 8
DOWNTILTS_DEG, AZIMUTHS_DEG = (0, 10, 20, 35), np.linspace(-56.25, 56.25, 16)
TRANSMIT_DBM, WEAKEST_HEARD_DBM = 10.0, -112.0
UES_PER_BATCH = 250  # The solver's memory grows with this number times that of the rays.


class Site:
    """One base station in one of Sionna's scenes."""

    def __init__(self, scene: str, position, yaw_deg: float, num_rays: int) -> None:
        from sionna import rt

        self.rt, self.num_rays = rt, num_rays
        self.position, self.yaw = np.array(position, dtype=float), np.radians(yaw_deg)
        self.scene = rt.load_scene(getattr(rt.scene, scene))
        self.scene.frequency = CARRIER_HZ
        self.scene.rx_array = self._array(1, 1, "iso")
        facing = [float(self.yaw), 0.0, 0.0]
        self.scene.add(rt.Transmitter("bs", self.position.tolist(), orientation=facing))

    def serves(self, places):
        """Mark the places [n, 2] that lie outdoors, in the base station's sector."""
        import mitsuba as mi

        offset = (places - self.position[:2]) @ [1, 1j] * np.exp(-1j * self.yaw)
        in_range = (np.abs(offset) >= NEAREST_M) & (np.abs(offset) <= FARTHEST_M)
        in_sector = np.abs(np.angle(offset, deg=True)) <= HALF_SECTOR_DEG
        # A place is outdoors if a ray from the sky meets no roof. The scenes' ground is at z = 0.
        x, y = (mi.Float(np.ascontiguousarray(axis, dtype=np.float32)) for axis in places.T)
        from_sky = mi.Ray3f(mi.Point3f(x, y, 1000.0), mi.Vector3f(0, 0, -1))
        height = 1000.0 - self.scene.mi_scene.ray_intersect(from_sky).t.numpy()
        return in_range & in_sector & (np.abs(height) < UE_HEIGHT_M / 2)

    def channels(self, positions, num_rows: int, num_columns: int, pattern: str, offsets_hz):
        """Return h [UEs, frequencies, antennas], with the path loss in it and no noise.

        Sionna numbers the antennas down each column, from the top. A UE with no path gets zeros.
        """
        self.scene.tx_array = self._array(num_rows, num_columns, pattern)
        solver, batches = self.rt.PathSolver(), []
        for start in range(0, len(positions), UES_PER_BATCH):
            batch = positions[start : start + UES_PER_BATCH]
            for number, position in enumerate(batch):
                self.scene.add(self.rt.Receiver(f"ue{number}", position.tolist()))
            # The direct path and up to three mirror reflections. No wave passes through a wall.
            paths = solver(self.scene, max_depth=3, samples_per_src=self.num_rays, refraction=False)
            # The axes are UE, its antenna, base station, its antenna, time and frequency.
            h = paths.cfr(np.float32(offsets_hz), normalize_delays=False, out_type="numpy")
            batches.append(h[:, 0, 0, :, 0].transpose(0, 2, 1))
            for name in list(self.scene.receivers):
                self.scene.remove(name)
            print(f"Traced {start + len(batch):,} of {len(positions):,} places.", flush=True)
        return np.concatenate(batches).astype(np.complex64)

    def _array(self, num_rows: int, num_columns: int, pattern: str):
        return self.rt.PlanarArray(
            num_rows=num_rows, num_cols=num_columns, pattern=pattern, polarization="V"
        )


def draw_places(site: Site, count: int, rng):
    """Return [count, 2] places that the site serves, spread evenly."""
    places = np.empty((0, 2))
    while len(places) < count:
        drawn = site.position[:2] + rng.uniform(-FARTHEST_M, FARTHEST_M, (100_000, 2))
        if not (is_served := site.serves(drawn)).any():
            raise SystemExit("The sector holds no open ground. Move or turn the base station.")
        places = np.concatenate([places, drawn[is_served]])
    return places[:count]


def draw_walks(site: Site, num_walks: int, num_steps: int, rng):
    """Return [walks, steps, 2] places. A UE goes straight on, and turns as little as it must."""
    turns = np.radians(sorted(range(-165, 181, 15), key=abs))
    ahead_m = SPEED_M_PER_S * STEP_S * np.array([1, 0.5, 2, 3])  # The first is the next step.
    places = [draw_places(site, num_walks, rng)]
    heading, walk = rng.uniform(0, 2 * np.pi, num_walks), np.arange(num_walks)
    for _ in range(num_steps - 1):
        angles = heading[:, None] + turns
        directions = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        ahead = places[-1][:, None, None] + directions[:, :, None] * ahead_m[:, None]
        is_free = site.serves(ahead.reshape(-1, 2)).reshape(ahead.shape[:3]).all(axis=2)
        turn = is_free.argmax(axis=1)
        heading = angles[walk, turn]
        can_move = is_free.any(axis=1, keepdims=True)  # A UE in a tiny yard stays where it is.
        places.append(np.where(can_move, ahead[walk, turn, 0], places[-1]))
    return np.stack(places, axis=1)


def panel_beams():
    """Return [64, antennas] beams of norm 1. Beam 16·t + a has downtilt t and azimuth a."""
    tilt, azimuth = np.radians(list(itertools.product(DOWNTILTS_DEG, AZIMUTHS_DEG))).T
    column, row = np.divmod(np.arange(PANEL_ROWS * PANEL_COLUMNS), PANEL_ROWS)
    phase = np.outer(np.cos(tilt) * np.sin(azimuth), column) + np.outer(np.sin(tilt), row)
    return np.exp(1j * np.pi * phase) / np.sqrt(len(row))


def beam_powers_dbm(site: Site, positions):
    """Return each beam's mean power over the band, as [UEs, 64], and −inf if it is not heard."""
    offsets_hz = np.linspace(-BANDWIDTH_HZ / 2, BANDWIDTH_HZ / 2, 64, endpoint=False)
    h = site.channels(positions, PANEL_ROWS, PANEL_COLUMNS, "tr38901", offsets_hz)
    power = np.mean(np.abs(h @ panel_beams().conj().T.astype(np.complex64)) ** 2, axis=1)
    with np.errstate(divide="ignore"):
        dbm = np.round(TRANSMIT_DBM + 10 * np.log10(power), 1)
    return np.where(dbm < WEAKEST_HEARD_DBM, -np.inf, dbm)


def at_ue_height(places):
    return np.column_stack([places, np.full(len(places), UE_HEIGHT_M)]).astype(np.float32)


def write_channels(site: Site, num_places: int, rng, file: Path) -> None:
    position = at_ue_height(draw_places(site, num_places, rng))
    h = site.channels(position, 1, 64, "iso", offsets_hz=[0])[:, 0]
    # fedbeam reads the array's conventions from the file, so training needs no flags for them.
    np.savez_compressed(file, h=h, position=position, array="64", steering_sign="+")


def write_walks(site: Site, num_walks: int, num_steps: int, rng, file: Path) -> None:
    position = at_ue_height(draw_walks(site, num_walks, num_steps, rng).reshape(-1, 2))
    walk, step = np.divmod(np.arange(len(position)), num_steps)
    power_db = beam_powers_dbm(site, position)
    np.savez_compressed(file, power_db=power_db, position=position, group=walk, time=STEP_S * step)


def count(text: str) -> int:
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__.splitlines()[0], epilog="Flags after -- go to `fedbeam train`."
    )
    parser.add_argument("--out", type=Path, required=True, help="the folder for data and runs")
    parser.add_argument("--scene", choices=SITES, default="munich")
    parser.add_argument("--base-station", type=float, nargs=3, metavar=("X", "Y", "Z"))
    parser.add_argument("--yaw-deg", type=float, help="the direction that the base station faces")
    parser.add_argument("--places", type=count, default=8000, help="rows of channels")
    parser.add_argument("--walks", type=count, default=160)
    parser.add_argument("--steps", type=count, default=40, help="rows of each walk")
    parser.add_argument("--rays", type=count, default=100_000, help="fewer miss more weak paths")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--no-train", action="store_true", help="only write the data")
    parser.add_argument("train_flags", nargs="*", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if not (given.no_train or shutil.which("fedbeam")):
        parser.error("the command fedbeam is not on the PATH. Put it there, or add --no-train.")
    if given.out.exists() and any(given.out.iterdir()):
        parser.error(f"{given.out} is not empty. Choose another --out.")

    position, yaw_deg = SITES[given.scene]
    yaw_deg = yaw_deg if given.yaw_deg is None else given.yaw_deg
    site = Site(given.scene, given.base_station or position, yaw_deg, given.rays)
    rng = np.random.default_rng(given.seed)
    given.out.mkdir(parents=True, exist_ok=True)
    write_channels(site, given.places, rng, given.out / "channels.npz")
    write_walks(site, given.walks, given.steps, rng, given.out / "walks.npz")

    tasks = {
        "channels": ["--probes", "8"],
        "walks": ["--beams", "4x16", "--search", "--use", "history"],
    }
    for name, flags in () if given.no_train else tasks.items():
        files = ["--data", given.out / f"{name}.npz", "--out", given.out / f"{name}-run"]
        if status := subprocess.call(["fedbeam", "train", *files, *flags, *given.train_flags]):
            raise SystemExit(status)


if __name__ == "__main__":
    main()
