//! Static analysis of a schema, for the costs that metering instance accesses does not capture.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde_json::Value;

use crate::document::Document;
use crate::meter::{self, Interruption, measure_expansion, measure_size};
use crate::pattern::Pattern;
use crate::reference::resolve_reference;

/// `jsonschema` recurses into each subschema, on a 2 MiB stack.
const MAX_SUBSCHEMA_DEPTH: usize = 512;
/// The expansion of any `f64` costs less, so ordinary bounds add nothing.
const FREE_BOUND_UNITS: u64 = 4_000;
const UNMETERED_BRANCHES_PER_UNIT: u64 = 8;

const BRANCH_KEYWORDS: [&str; 3] = ["allOf", "anyOf", "oneOf"];

thread_local! {
    static ACTIVE_PROFILE: RefCell<Option<Arc<SchemaProfile>>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct SchemaProfile {
    /// Multiplies every charge, to account for branches such as `true` that never read the instance.
    pub unit_weight: u64,
    /// The additional cost per number, for comparing it with the schema's longest numeric bound.
    pub bound_units: u64,
    /// The maximum size that one error copies from the schema.
    pub max_copied_bytes: usize,
    /// The length of the longest chain of nested subschemas that apply to the same value.
    pub max_chain_length: usize,
    pub max_instance_depth: usize,
    pub has_defaults: bool,
    /// The values of `pattern`.
    pub patterns: HashMap<String, Arc<Pattern>>,
    /// The expensive keys of `patternProperties`.
    key_patterns: BTreeMap<String, Pattern>,
    unmetered_branch_count: u64,
}

impl SchemaProfile {
    pub fn new(schema: &Value) -> Self {
        let mut profile = Self::default();
        let mut chain_lengths = HashMap::new();
        let mut max_chain_length = 1;
        // Every object counts as a subschema, since a `$ref` can point anywhere.
        let mut pending = vec![schema];
        while let Some(value) = pending.pop() {
            match value {
                Value::Array(items) => pending.extend(items),
                Value::Object(map) => {
                    max_chain_length =
                        max_chain_length.max(measure_chain_length(schema, value, &mut chain_lengths, 0));
                    map.iter().for_each(|(keyword, argument)| profile.add_keyword(keyword, argument));
                    pending.extend(map.values());
                }
                _ => {}
            }
        }
        profile.unit_weight = 1 + profile.unmetered_branch_count / UNMETERED_BRANCHES_PER_UNIT;
        profile.max_chain_length = max_chain_length;
        profile.max_instance_depth = MAX_SUBSCHEMA_DEPTH / max_chain_length;
        profile
    }

    /// Runs `body` under the meter with a budget of `units`, and with this profile active.
    pub fn run_metered<T>(self: &Arc<Self>, units: u64, body: impl FnOnce() -> T) -> Result<T, Interruption> {
        ACTIVE_PROFILE.set(Some(Arc::clone(self)));
        let result = meter::run_metered(units, self.unit_weight, self.max_instance_depth, body);
        ACTIVE_PROFILE.set(None);
        result
    }

    /// `patternProperties` cannot be replaced as `pattern` can, so its matches are run here first.
    pub fn charge_key_patterns(&self, key: &str) {
        for pattern in self.key_patterns.values() {
            pattern.is_match(key);
        }
    }

    fn add_keyword(&mut self, keyword: &str, argument: &Value) {
        match (keyword, argument) {
            ("pattern", Value::String(source)) if !self.patterns.contains_key(source) => {
                self.max_copied_bytes = self.max_copied_bytes.max(source.len());
                self.patterns
                    .extend(Pattern::parse(source).map(|pattern| (source.clone(), Arc::new(pattern))));
            }
            ("patternProperties", Value::Object(map)) => {
                let parse = |source: &String| {
                    Some((source.clone(), Pattern::parse(source).filter(Pattern::is_expensive)?))
                };
                self.key_patterns.extend(map.keys().filter_map(parse));
            }
            ("default", _) => self.has_defaults = true,
            ("not", _) => {
                let bytes = measure_size(Document::from(argument).get_root()) as usize * size_of::<Value>();
                self.max_copied_bytes = self.max_copied_bytes.max(bytes);
            }
            (
                "minimum" | "maximum" | "exclusiveMinimum" | "exclusiveMaximum" | "multipleOf",
                Value::Number(bound),
            ) => {
                let units = measure_expansion(bound.as_str()).saturating_sub(FREE_BOUND_UNITS);
                self.bound_units = self.bound_units.max(units);
            }
            (_, Value::Array(branches)) if BRANCH_KEYWORDS.contains(&keyword) => {
                self.unmetered_branch_count +=
                    branches.iter().filter(|branch| !reads_instance(branch)).count() as u64;
            }
            _ => {}
        }
    }
}

pub(crate) fn with_active_profile<T>(body: impl FnOnce(&SchemaProfile) -> T) -> T {
    ACTIVE_PROFILE
        .with_borrow(|profile| body(profile.as_ref().expect("instances are read inside `run_metered`")))
}

/// Whether applying `schema` always accesses the instance, and is therefore metered.
fn reads_instance(schema: &Value) -> bool {
    ["type", "const", "enum", "$ref"].iter().any(|keyword| schema.get(keyword).is_some())
        || schema["required"].get(0).is_some()
        || schema["properties"].as_object().is_some_and(|properties| !properties.is_empty())
        || schema.get("if").is_some_and(reads_instance)
}

/// The length of the longest chain of subschemas, starting at `schema`, that apply to one value.
fn measure_chain_length(
    root: &Value,
    schema: &Value,
    lengths: &mut HashMap<*const Value, usize>,
    depth: usize,
) -> usize {
    if let Some(&length) = lengths.get(&std::ptr::from_ref(schema)) {
        return length;
    }
    if depth > MAX_SUBSCHEMA_DEPTH {
        return 1;
    }
    // `jsonschema` enters a cycle of references once.
    lengths.insert(schema, 0);
    let branches = BRANCH_KEYWORDS.iter().filter_map(|keyword| schema[keyword].as_array()).flatten();
    let conditions = ["not", "if", "then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
    let dependents =
        ["dependentSchemas", "dependencies"].into_iter().filter_map(|keyword| schema[keyword].as_object());
    let subschemas: Vec<_> = branches
        .chain(conditions)
        .chain(dependents.flat_map(|map| map.values()))
        .chain(resolve_reference(root, schema))
        .collect();
    let mut length = 1;
    for subschema in subschemas {
        length = length.max(1 + measure_chain_length(root, subschema, lengths, depth + 1));
    }
    lengths.insert(schema, length);
    length
}
