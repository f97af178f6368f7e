//! Value types, and the error for an ordering comparison between different types.

use std::fmt;

use minijinja::Value;
use minijinja::value::ValueKind;

use crate::number;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ValueType {
    Undefined,
    Null,
    Boolean,
    Number,
    Text,
    List,
    Map,
}

impl ValueType {
    pub fn from_value(value: &Value) -> Self {
        match value.kind() {
            ValueKind::Undefined => Self::Undefined,
            ValueKind::None => Self::Null,
            ValueKind::Bool => Self::Boolean,
            ValueKind::String => Self::Text,
            ValueKind::Map => Self::Map,
            _ if number::is_number(value) => Self::Number,
            _ => Self::List,
        }
    }
}

impl fmt::Display for ValueType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Undefined => "undefined",
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::Number => "a number",
            Self::Text => "text",
            Self::List => "a list",
            Self::Map => "a map",
        })
    }
}

#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("cannot order {} against {}; {}", self.0, self.1, self.suggest_fix())]
pub(crate) struct TypeMismatch(pub ValueType, pub ValueType);

impl TypeMismatch {
    pub fn suggest_fix(self) -> &'static str {
        use ValueType::{Boolean, List, Map, Null, Number, Text, Undefined};
        match (self.0.min(self.1), self.0.max(self.1)) {
            (Undefined, _) => "guard it with `x is defined and ...`, or write `x | default(0)`",
            (Null, _) => {
                "guard it with `x is not null and ...`, or filter a list with `reject('null')` or `rejectattr('name', 'null')`"
            }
            (Number, Text) => "convert the text with `x | float`, or a list's items with `map('float')`",
            (Boolean, Number) => "convert the boolean with `x | int`, or a list's items with `map('int')`",
            (_, List | Map) => "compare one of its items, or its size with `x | length`",
            _ => "convert both with `x | string`, or a list's items with `map('string')`",
        }
    }
}
