//! Checks that only [`Workflow::compile`](crate::Workflow::compile) applies.
//!
//! A stored version must remain loadable, so every new check belongs here.

mod inference;
mod ordering;
mod schema_types;

use super::compiler::Compiler;
use crate::step::Step;

impl Compiler<'_> {
    pub(super) fn apply_strict_checks(&mut self, steps: &[Step]) {
        for (span, message) in std::mem::take(&mut self.strict_errors) {
            self.diagnostics.add_error(&span, message);
        }
        self.check_ordering(steps);
    }
}
