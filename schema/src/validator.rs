//! A compiled schema.

use std::sync::Arc;

use jsonschema::{Keyword, ValidationError};
use serde_json::Value;

use crate::defaults;
use crate::document::{Document, DocumentNode, write_node};
use crate::instance::{Metered, MeteredJson};
use crate::meter::{self, Interruption, WorkLimit};
use crate::pattern::Pattern;
use crate::pattern_keyword::PatternKeyword;
use crate::profile::SchemaProfile;
use crate::violation::{Violation, truncate_text};

/// `jsonschema` compiles a chain of subschemas recursively, in superlinear time.
const MAX_CHAIN_LENGTH: usize = 128;

/// A schema compilation error.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}", Violation::new(path, message.clone()))]
pub struct SchemaError {
    /// A JSON Pointer into the schema.
    pub path: String,
    pub message: String,
}

impl From<ValidationError<'_>> for SchemaError {
    fn from(error: ValidationError<'_>) -> Self {
        Self {
            path: error.instance_path().as_str().to_owned(),
            message: truncate_text(&error.to_string()).to_owned(),
        }
    }
}

pub struct Validator {
    schema: Value,
    compiled: jsonschema::Validator<MeteredJson>,
    profile: Arc<SchemaProfile>,
}

impl Validator {
    /// An external `$ref` is an error and is never fetched.
    pub fn new(schema: Value) -> Result<Self, SchemaError> {
        Self::check_complexity(&schema)?;
        Self::compile(schema, false)
    }

    /// Like [`Self::new`] without [`Self::check_complexity`], for a schema that was accepted before.
    pub fn load(schema: Value) -> Result<Self, SchemaError> {
        Self::compile(schema, false)
    }

    /// Like [`Self::new`], but asserts each well-known `format` in every draft.
    pub fn with_formats(schema: Value) -> Result<Self, SchemaError> {
        Self::check_complexity(&schema)?;
        Self::compile(schema, true)
    }

    /// Rejects a schema whose compilation could overflow the stack.
    pub fn check_complexity(schema: &Value) -> Result<(), SchemaError> {
        if SchemaProfile::new(schema).max_chain_length <= MAX_CHAIN_LENGTH {
            return Ok(());
        }
        let message = format!(
            "more than {MAX_CHAIN_LENGTH} subschemas in a row apply to one value; point each `$ref` directly at its target"
        );
        Err(SchemaError { path: String::new(), message })
    }

    fn compile(schema: Value, asserts_formats: bool) -> Result<Self, SchemaError> {
        let build_options = || {
            let options = jsonschema::options_for::<MeteredJson>().offline();
            if asserts_formats { options.should_validate_formats(true) } else { options }
        };
        // The built-in `pattern` determines which schemas are valid, and is faster on simple patterns.
        let mut compiled = build_options().build(&schema)?;
        let profile = Arc::new(SchemaProfile::new(&schema));
        if profile.patterns.values().any(|pattern| pattern.is_expensive()) {
            let patterns = profile.patterns.clone();
            let options = build_options().with_keyword("pattern", move |_, source, _| {
                let source = source.as_str().unwrap_or_default();
                // A `$ref` to a meta-schema adds patterns that are not in the profile.
                let pattern = patterns.get(source).cloned().or_else(|| Pattern::parse(source).map(Arc::new));
                let pattern = pattern
                    .ok_or_else(|| ValidationError::schema(format!("{source:?} is not a \"regex\"")))?;
                Ok(Box::new(PatternKeyword(pattern)) as Box<dyn for<'i> Keyword<'i, MeteredJson>>)
            });
            compiled = options.build(&schema)?;
        }
        Ok(Self { schema, compiled, profile })
    }

    pub fn as_value(&self) -> &Value {
        &self.schema
    }

    /// Returns the first violation. Exceeding the work limit is also a violation.
    pub fn validate(&self, instance: &Value) -> Result<(), Violation> {
        self.validate_document(&instance.into(), WorkLimit::DEFAULT)
    }

    pub fn validate_document(&self, instance: &Document, limit: WorkLimit) -> Result<(), Violation> {
        let violations = self.find_violations(instance.get_root(), limit, 1, |root| {
            Vec::from_iter(self.compiled.validate(root).err())
        });
        violations.into_iter().next().map_or(Ok(()), Err)
    }

    /// Up to `max_count` violations, and at least one unless `instance` is valid.
    pub fn list_violations(&self, instance: &Value, max_count: usize) -> Vec<Violation> {
        self.find_violations(Document::from(instance).get_root(), WorkLimit::DEFAULT, max_count, |root| {
            self.compiled.iter_errors(root).collect()
        })
    }

    pub fn has_defaults(&self) -> bool {
        self.profile.has_defaults
    }

    /// Returns `instance` as compact JSON, with each missing property that has a `default`, at any depth.
    pub fn write_with_defaults(&self, instance: &Document, limit: WorkLimit) -> Result<String, Violation> {
        let (mut output, root) = (Vec::new(), instance.get_root());
        if self.has_defaults() {
            let write = || defaults::write_with_defaults(&mut output, &self.schema, root);
            self.profile.run_metered(limit.compute_units(root), write).map_err(|_| {
                let message = "inserting the schema's defaults exceeds the work limit; send fewer items or declare smaller defaults";
                Violation::new("", message.to_owned())
            })?;
        } else {
            write_node(&mut output, root);
        }
        Ok(String::from_utf8(output).expect("JSON is written as UTF-8"))
    }

    /// Calls `is_valid` first, which builds no errors and caches the result of each `$ref`.
    fn find_violations<'i>(
        &self,
        instance: DocumentNode<'i>,
        limit: WorkLimit,
        max_count: usize,
        collect_errors: impl Fn(Metered<DocumentNode<'i>>) -> Vec<ValidationError<'i>>,
    ) -> Vec<Violation> {
        let report_violation =
            |message| vec![Violation::from_address(instance, meter::get_error_address(), message)];
        match self.run_with_limit(instance, limit, |root| self.compiled.is_valid(root)) {
            Ok(true) => return Vec::new(),
            Ok(false) => {}
            Err(interruption) => return report_violation(self.describe_interruption(&interruption)),
        }
        let errors = self.run_with_limit(instance, limit, collect_errors).unwrap_or_default();
        let violations = errors.iter().filter_map(|error| Violation::from_error(error, instance));
        let violations: Vec<_> = violations.take(max_count).collect();
        if violations.is_empty() {
            report_violation("the value does not match the schema".to_owned())
        } else {
            violations
        }
    }

    fn run_with_limit<'i, T>(
        &self,
        instance: DocumentNode<'i>,
        limit: WorkLimit,
        body: impl Fn(Metered<DocumentNode<'i>>) -> T,
    ) -> Result<T, Interruption> {
        let run_with_units = |units| {
            self.profile.run_metered(units, || {
                meter::enter_value(instance, 1);
                body(Metered::new_root(instance))
            })
        };
        run_with_units(limit.get_base_units()).or_else(|interruption| match limit.compute_units(instance) {
            units if units > limit.get_base_units() => run_with_units(units),
            _ => Err(interruption),
        })
    }

    fn describe_interruption(&self, interruption: &Interruption) -> String {
        match interruption {
            Interruption::WorkLimit => {
                "validation exceeds the work limit; send a smaller value with shorter numbers, or simplify the schema".to_owned()
            }
            Interruption::DepthLimit => format!(
                "this schema validates at most {} levels of nesting; flatten the value, or shorten the schema's chains of `$ref`",
                self.profile.max_instance_depth
            ),
            Interruption::Pattern(pattern) => format!(
                "matching \"{}\" exceeds the work limit; send less text, or write the pattern without lookaround and backreferences",
                truncate_text(pattern)
            ),
        }
    }
}

impl std::fmt::Debug for Validator {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Validator").field(self.as_value()).finish()
    }
}
