"""Random Arrow columns of every type, and their values in a form that does not depend on a layout or a unit."""

import math
import struct
import uuid
from decimal import Context, Decimal

import pyarrow as pa
from pyarrow import types

NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
DAY = 86_400 * 10**9
FIRST_DAY, LAST_DAY = -719_162, 2_932_896
EXACT = Context(prec=100)
TEXTS = ["", " ", "NULL", "007", "1,5", 'a "b"', "two\nlines", "é中😀", "\\", "=1+1", "longer than twelve bytes"]
NAMES = ["a", "b", "Name", "two words", "é", "x.y", "key", "item"]

# The types that `columns` can name.
DECLARED = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "bigint",
    pa.float64(): "double",
    pa.decimal128(38, 10): "decimal(38,10)",
    pa.decimal128(5, 2): "decimal(5,2)",
    pa.date32(): "date",
    pa.timestamp("us"): "timestamp",
    pa.timestamp("us", "UTC"): "timestamptz",
    pa.string(): "text",
}
LEAVES = [
    *DECLARED,
    *(pa.null(), pa.int8(), pa.int16(), pa.uint8(), pa.uint16(), pa.uint32(), pa.uint64()),
    *(pa.float16(), pa.float32(), pa.large_string(), pa.string_view(), pa.uuid(), pa.json_()),
    *(pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3), pa.date64()),
    *(pa.decimal32(7, 3), pa.decimal64(18, 0), pa.decimal128(38, 38), pa.decimal128(5, -2)),
    *(pa.decimal256(20, 4), pa.decimal256(60, 20), pa.month_day_nano_interval()),
    *(pa.time32("s"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
    *(pa.timestamp(unit, zone) for unit in NANOS for zone in (None, "Asia/Kolkata", "-03:30")),
    *(pa.duration(unit) for unit in NANOS),
]


def random_type(random, leaves, depth=3):
    """With all `LEAVES`, it may have any of Arrow's layouts."""
    if depth == 0 or random.random() < 0.5:
        return random.choice(leaves)

    def part():
        return random_type(random, leaves, depth - 1)

    kinds = [
        lambda: pa.list_(part()),
        lambda: pa.struct({name: part() for name in random.sample(NAMES, random.randint(1, 3))}),
        lambda: pa.map_(random.choice([pa.string(), pa.int64(), pa.date32()]), part()),
    ]
    layouts = [
        lambda: random.choice([pa.large_list, pa.list_view, pa.large_list_view])(part()),
        lambda: pa.list_(part(), 2),
        lambda: pa.dictionary(random.choice([pa.int8(), pa.uint32()]), random.choice([pa.string(), pa.int64()])),
        lambda: pa.run_end_encoded(pa.int16(), random.choice([pa.string(), pa.float64()])),
    ]
    return random.choice(2 * kinds + layouts * (leaves is LEAVES))()


def random_array(random, kind, rows, nulls=0.2):
    absent = [random.random() < nulls for _ in range(rows)]
    mask = pa.array(absent, pa.bool_())
    sizes = [0 if is_null else random.randint(0, 3) for is_null in absent]
    ends = [sum(sizes[:row]) for row in range(rows + 1)]
    if types.is_struct(kind):
        parts = [random_array(random, field.type, rows) for field in kind]
        return pa.StructArray.from_arrays(parts, fields=list(kind), mask=mask)
    if types.is_map(kind):
        keys = [random.sample(range(len(TEXTS)), size) for size in sizes]
        keys = [TEXTS[key] if types.is_string(kind.key_type) else key for row in keys for key in row]
        values = random_array(random, kind.item_type, ends[-1])
        return pa.MapArray.from_arrays(pa.array(ends, pa.int32()), pa.array(keys, kind.key_type), values, mask=mask)
    if types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(random_array(random, kind.value_type, 2 * rows), 2, mask=mask)
    if is_list(kind):
        is_large = types.is_large_list(kind) or types.is_large_list_view(kind)
        ends, sizes = (pa.array(numbers, pa.int64() if is_large else pa.int32()) for numbers in (ends, sizes))
        items = random_array(random, kind.value_type, ends[-1].as_py())
        if types.is_list_view(kind) or types.is_large_list_view(kind):
            view = pa.LargeListViewArray if is_large else pa.ListViewArray
            return view.from_arrays(ends[:-1], sizes, items, mask=mask)
        return (pa.LargeListArray if is_large else pa.ListArray).from_arrays(ends, items, mask=mask)
    if types.is_dictionary(kind):
        indices = pa.array([None if is_null else random.randrange(4) for is_null in absent], kind.index_type)
        return pa.DictionaryArray.from_arrays(indices, random_array(random, kind.value_type, 4, nulls=0))
    if types.is_run_end_encoded(kind):
        run_ends = pa.array(sorted({*range(1, rows, 3), rows} - {0}), kind.run_end_type)
        return pa.RunEndEncodedArray.from_arrays(run_ends, random_array(random, kind.value_type, len(run_ends)))
    return pa.array([None if is_null else random_value(random, kind) for is_null in absent], kind)


def random_value(random, kind):
    def between(least, most):
        return random.choice([least, most, 0, random.randint(least, most), random.randint(0, min(most, 100))])

    if types.is_integer(kind):
        least = -(2 ** (kind.bit_width - 1)) * types.is_signed_integer(kind)
        return between(least, least + 2**kind.bit_width - 1)
    if types.is_floating(kind):
        any_bits = struct.unpack({16: "e", 32: "f", 64: "d"}[kind.bit_width], random.randbytes(kind.bit_width // 8))
        return random.choice([any_bits[0], any_bits[0], 0.5, -0.0, math.inf, math.nan])
    if types.is_decimal(kind):
        return Decimal(between(1 - 10**kind.precision, 10**kind.precision - 1)).scaleb(-kind.scale, EXACT)
    if types.is_date(kind):
        return between(FIRST_DAY, LAST_DAY) * (1 if types.is_date32(kind) else DAY // NANOS["ms"])
    if types.is_time(kind):
        return between(0, DAY // NANOS[kind.unit] - 1)
    if types.is_timestamp(kind) or types.is_duration(kind):
        unit = NANOS[kind.unit]
        return between(max(FIRST_DAY * DAY // unit, 1 - 2**63), min((LAST_DAY + 1) * DAY // unit - 1, 2**63 - 2))
    if types.is_interval(kind):
        return (between(0, 10_000), between(0, 10_000), between(0, 10**9) * NANOS["ms"])
    if kind == pa.uuid() or types.is_fixed_size_binary(kind):
        return random.randbytes(kind.byte_width)
    if kind in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return random.randbytes(random.choice([0, 2, 20]))
    choices = {pa.null(): [None], pa.bool_(): [True, False], pa.json_(): ["{}", '[1, "a"]']}
    return random.choice(choices.get(kind, TEXTS))


def is_list(kind):
    tests = [types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_list_view, types.is_large_list_view]
    return any(test(kind) for test in tests)


def leaves_of(kind):
    if types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return leaves_of(kind.value_type)
    return [leaf for at in range(kind.num_fields) for leaf in leaves_of(kind.field(at).type)] or [kind]


def plain(array):
    return [plain_value(value) for value in array]


def plain_value(value):
    """A time is its kind with its nanoseconds, a map is a list of pairs, and a float is its shortest spelling."""
    kind = value.type
    if not value.is_valid:
        return None
    if kind == pa.uuid():
        return str(uuid.UUID(bytes=value.value.as_py()))
    if isinstance(kind, pa.BaseExtensionType) or types.is_dictionary(kind) or types.is_run_end_encoded(kind):
        return plain_value(value.value)
    if types.is_struct(kind):
        return {field.name: plain_value(value[at]) for at, field in enumerate(kind)}
    if types.is_map(kind):
        return [tuple(entry.values()) for entry in plain(value.values)]
    if is_list(kind):
        return plain(value.values)
    if types.is_date(kind):
        return ("date", value.value * (DAY if types.is_date32(kind) else NANOS["ms"]))
    if types.is_timestamp(kind):
        return ("instant" if kind.tz else "timestamp", value.value * NANOS[kind.unit])
    if types.is_time(kind) or types.is_duration(kind):
        return ("time" if types.is_time(kind) else "duration", value.value * NANOS[kind.unit])
    if types.is_interval(kind):
        return ("interval", *value.as_py())
    return repr(value.as_py()) if types.is_floating(kind) else value.as_py()
