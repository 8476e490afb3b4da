from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Optional as _Optional

DESCRIPTOR: _descriptor.FileDescriptor

class CertifyRequest(_message.Message):
    __slots__ = ("signing_request", "token", "certificate")
    SIGNING_REQUEST_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    signing_request: bytes
    token: str
    certificate: bytes
    def __init__(self, signing_request: _Optional[bytes] = ..., token: _Optional[str] = ..., certificate: _Optional[bytes] = ...) -> None: ...

class CertifyResponse(_message.Message):
    __slots__ = ("certificate", "revocations")
    CERTIFICATE_FIELD_NUMBER: _ClassVar[int]
    REVOCATIONS_FIELD_NUMBER: _ClassVar[int]
    certificate: bytes
    revocations: bytes
    def __init__(self, certificate: _Optional[bytes] = ..., revocations: _Optional[bytes] = ...) -> None: ...
