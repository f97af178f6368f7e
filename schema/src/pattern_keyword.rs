//! A metered replacement for the built-in `pattern` keyword.

use std::sync::Arc;

use jsonschema::json::Node;
use jsonschema::{Keyword, ValidationError};

use crate::document::DocumentNode;
use crate::instance::{Metered, MeteredJson};
use crate::pattern::Pattern;

/// Its error message omits the instance, which `Violation::from_error` prepends.
pub(crate) struct PatternKeyword(pub Arc<Pattern>);

impl<'i> Keyword<'i, MeteredJson> for PatternKeyword {
    fn validate(&self, instance: Metered<DocumentNode<'i>>) -> Result<(), ValidationError<'i>> {
        if self.is_valid(instance) {
            return Ok(());
        }
        Err(ValidationError::custom(format!("does not match \"{}\"", self.0.source)))
    }

    fn is_valid(&self, instance: Metered<DocumentNode<'i>>) -> bool {
        instance.as_string().is_none_or(|text| self.0.is_match(&text))
    }
}
