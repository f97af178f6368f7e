//! The global variables, filters and tests that a template can use.

pub(crate) const GLOBALS: [&str; 3] = ["null", "range", "dict"];

#[rustfmt::skip]
pub(crate) const FILTERS: &[&str] = &[
    "abs", "attr", "batch", "bool", "capitalize", "chain", "count", "d", "default", "dictsort", "e", "escape", "first",
    "flatten", "float", "format", "groupby", "indent", "int", "items", "join", "last", "length", "lines", "list",
    "lower", "map", "max", "min", "reject", "rejectattr", "replace", "reverse", "round", "select", "selectattr",
    "slice", "sort", "split", "string", "sum", "title", "tojson", "trim", "unique", "upper", "zip",
];

#[rustfmt::skip]
pub(crate) const TESTS: &[&str] = &[
    "boolean", "defined", "divisibleby", "endingwith", "eq", "equalto", "even", "false", "float", "ge", "greaterthan",
    "gt", "in", "int", "integer", "iterable", "le", "lessthan", "lower", "lt", "mapping", "ne", "none", "null",
    "number", "odd", "sameas", "sequence", "startingwith", "string", "true", "undefined", "upper",
];
