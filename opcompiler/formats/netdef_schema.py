"""The parts of Caffe2's NetDef wire format that say what a net computes."""

from opcompiler.formats.schema import messages

NetDef = messages(
    "caffe2",
    {
        "NetDef": {
            1: "bytes name",  # In any encoding.
            2: "repeated OperatorDef op",
            3: "string type",
            4: "int32 num_workers",
            5: "DeviceOption device_option",
            6: "repeated Argument arg",
            7: "repeated string external_input",
            8: "repeated string external_output",
        },
        "DeviceOption": {},
        "OperatorDef": {
            1: "repeated string input",
            2: "repeated string output",
            4: "string type",
            5: "repeated Argument arg",
        },
        "Argument": {
            1: "string name",
            2: "optional float f",
            3: "optional int64 i",
            4: "optional bytes s",
            5: "repeated float floats",
            6: "repeated int64 ints",
            7: "repeated bytes strings",
            8: "NetDef n",
        },
    },
)["NetDef"]
