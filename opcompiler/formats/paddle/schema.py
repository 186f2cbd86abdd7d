"""The parts of Paddle's ProgramDesc wire format that describe dense programs."""

from opcompiler.formats.schema import messages

_MESSAGES = messages(
    "paddle",
    {
        "Program": {1: "repeated Block blocks"},
        "Block": {3: "repeated Var vars", 4: "repeated Op ops"},
        "Var": {1: "string name", 2: "VarType type", 3: "bool persistable"},
        "VarType": {1: "int32 kind", 3: "Dense dense"},
        "Dense": {1: "Tensor tensor", 2: "int32 lod_level"},
        "Tensor": {1: "int32 dtype", 2: "repeated int64 dims"},
        "Op": {
            1: "repeated Slot inputs",
            2: "repeated Slot outputs",
            3: "string type",
            4: "repeated Attr attrs",
        },
        "Slot": {1: "string slot", 2: "repeated string names"},
        "Attr": {
            1: "string name",
            2: "int32 kind",
            3: "int32 int32",
            4: "float float",
            5: "string string",
            6: "repeated int32 int32s",
            7: "repeated float floats",
            8: "repeated string strings",
            10: "bool bool",
            11: "repeated bool bools",
            12: "int32 block",
            13: "int64 int64",
            14: "repeated int32 blocks",
            15: "repeated int64 int64s",
            16: "repeated double doubles",
            17: "string var",
            18: "repeated string vars",
            19: "double double",
            20: "Scalar scalar",
            21: "repeated Scalar scalars",
        },
        "Scalar": {1: "int32 kind", 2: "bool bool", 3: "int64 int64", 4: "double double"},
    },
)
ProgramDesc, TensorDesc = _MESSAGES["Program"], _MESSAGES["Tensor"]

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
