"""The parts of Paddle's ProgramDesc wire format that describe programs.

Paddle requires some fields even when they are zero; `optional` has those written.
"""

import enum

from opcompiler.formats.schema import messages

_MESSAGES = messages(
    "paddle",
    {
        "Program": {1: "repeated Block blocks", 4: "Version version", 5: "OpVersions op_versions"},
        "Version": {1: "int64 number"},  # Of a release, as 1008005 for 1.8.5, or of an op.
        "OpVersions": {1: "repeated OpVersion entries"},
        "OpVersion": {1: "string op", 2: "Version revision"},
        "Block": {
            1: "optional int32 idx",
            2: "optional int32 parent_idx",
            3: "repeated Var vars",
            4: "repeated Op ops",
        },
        "Var": {
            1: "string name",
            2: "VarType type",
            3: "bool persistable",
            4: "bool need_check_feed",
            5: "bool is_parameter",
            6: "bool stop_gradient",
        },
        "VarType": {1: "int32 kind", 3: "Dense dense"},
        "Dense": {1: "Tensor tensor", 2: "int32 lod_level"},
        "Tensor": {1: "optional int32 dtype", 2: "repeated int64 dims"},
        "Size": {2: "optional int64 size"},  # One of a Tensor's dims, unpacked as Paddle has them.
        "Op": {
            1: "repeated Slot inputs",
            2: "repeated Slot outputs",
            3: "string type",
            4: "repeated Attr attrs",
        },
        "Slot": {1: "string slot", 2: "repeated string names"},
        "Attr": {
            1: "string name",
            2: "optional int32 kind",
            3: "optional int32 int32",
            4: "optional float float",
            5: "optional bytes string",
            6: "repeated int32 int32s",
            7: "repeated float floats",
            8: "repeated bytes strings",  # A call stack has paths, in any encoding.
            10: "optional bool bool",
            11: "repeated bool bools",
            12: "int32 block",
            13: "optional int64 int64",
            14: "repeated int32 blocks",
            15: "repeated int64 int64s",
            16: "repeated double doubles",
            17: "string var",
            18: "repeated string vars",
            19: "optional double double",
            20: "Scalar scalar",
            21: "repeated Scalar scalars",
        },
        "Scalar": {
            1: "int32 type",
            2: "oneof bool bool",
            3: "oneof int64 int64",
            4: "oneof double double",
        },
    },
)
ProgramDesc, TensorDesc, SizeDesc = (_MESSAGES[name] for name in ("Program", "Tensor", "Size"))

ATTR_FIELDS = dict(
    enumerate(
        """
        int32 float string int32s floats strings bool bools block int64 blocks int64s doubles
        var vars double scalar scalars
        """.split()  # noqa: SIM905
    )
)
"""From an attribute's kind to the field that holds its value."""

SCALAR_FIELDS = {1: "bool", 2: "int64", 3: "double"}

OWN_FORM = "opcompiler"
"""An attribute that holds its whole op in our text form, if the format has no way to say it."""


class Kind(enum.IntEnum):
    """What a variable holds."""

    DENSE = 7
    FEEDS = 9
    FETCHES = 10
    SCOPES = 11
    READER = 15
    RAW = 17


class Role(enum.IntFlag):
    """The bits of the attribute `op_role` that mark an op as a part of training."""

    BACKWARD = 1
    OPTIMIZE = 2
    REMOTE_CALL = 4
    DISTRIBUTE = 8
    SCHEDULE = 16
