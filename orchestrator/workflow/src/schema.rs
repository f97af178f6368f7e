//! A compiled JSON Schema that validates according to the active journal format.

use std::fmt;
use std::sync::Arc;

use hopwise_schema::{Document, SchemaError, Validator, Violation, WorkLimit};
use serde_json::Value;

use crate::value::{JsonError, parse_document};
use crate::{format_1, meter};

#[derive(Clone)]
pub struct Schema {
    /// The schema as compact JSON.
    pub json: Arc<str>,
    validator: Arc<Validator>,
    /// The same as `validator`, unless a number in the schema has a different value in format 1.
    format_1_validator: Arc<Validator>,
}

impl Schema {
    /// An external `$ref` is an error and is never fetched.
    pub fn new(mut schema: Value) -> Result<Self, SchemaError> {
        format_1::round_numbers_if_active(&mut schema)
            .map_err(|error| SchemaError { path: String::new(), message: error.to_string() })?;
        Self::from_versions(schema.clone(), schema)
    }

    /// Fails only if `format_1_schema` is invalid. If `schema` is invalid, `format_1_schema` replaces it.
    pub(crate) fn from_versions(schema: Value, format_1_schema: Value) -> Result<Self, SchemaError> {
        let format_1_validator = Arc::new(Validator::load(format_1_schema)?);
        let distinct_validator =
            (schema != *format_1_validator.as_value()).then(|| Validator::load(schema).ok());
        let validator =
            distinct_validator.flatten().map_or_else(|| Arc::clone(&format_1_validator), Arc::new);
        Ok(Self { json: validator.as_value().to_string().into(), validator, format_1_validator })
    }

    pub fn as_value(&self) -> &Value {
        self.validator.as_value()
    }

    /// The error describes the first violation and its path.
    pub fn validate(&self, value: &Value) -> Result<(), Violation> {
        self.validate_document(&value.into())
    }

    /// Like [`Self::validate`], without building a tree of `text`.
    pub fn validate_json(&self, text: &str) -> Result<(), Violation> {
        self.validate_document(&parse_instance(text)?)
    }

    /// Inserts each missing property that has a `default`, at any depth, and validates the result.
    pub fn apply_defaults_and_validate(&self, value: &mut Value) -> Result<(), Violation> {
        let text = self.apply_to_json(&value.to_string())?;
        *value = serde_json::from_str(&text).map_err(|error| create_violation(error.into()))?;
        Ok(())
    }

    /// Like [`Self::apply_defaults_and_validate`], without building a tree of `text`. Returns compact JSON.
    pub fn apply_to_json(&self, text: &str) -> Result<String, Violation> {
        let (validator, limit) = self.select_validator();
        let mut document = parse_instance(text)?;
        let text = charge_validation(|| validator.write_with_defaults(&document, limit))?;
        if validator.has_defaults() {
            drop(document);
            document = parse_instance(&text)?;
        }
        self.validate_document(&document).map(|()| text)
    }

    fn validate_document(&self, document: &Document) -> Result<(), Violation> {
        let (validator, limit) = self.select_validator();
        charge_validation(|| validator.validate_document(document, limit)).map_err(|violation| Violation {
            cause: violation.cause.filter(|_| !format_1::is_active()),
            ..violation
        })
    }

    fn select_validator(&self) -> (&Validator, WorkLimit) {
        if format_1::is_active() {
            (&self.format_1_validator, format_1::WORK_LIMIT)
        } else {
            (&self.validator, WorkLimit::DEFAULT)
        }
    }
}

fn parse_instance(text: &str) -> Result<Document, Violation> {
    let units = meter::measure_json(text.len());
    if !meter::admit_work(units) {
        return Err(create_violation(JsonError::SoftLimitExceeded));
    }
    meter::charge(units);
    parse_document(text).map_err(create_violation)
}

fn create_violation(error: JsonError) -> Violation {
    Violation { path: String::new(), message: error.to_string(), cause: None }
}

fn charge_validation<T>(validate: impl FnOnce() -> T) -> T {
    let (result, report) = hopwise_schema::with_work_cap(meter::get_remaining(), validate);
    meter::charge(report.used_units);
    if report.is_capped {
        meter::mark_exceeded();
    }
    result
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.json)
    }
}
