//! Expressions and templates, compiled once and evaluated against a run's variables.
//!
//! Run state stores evaluation errors, and models can receive them, so their wording is fixed.

mod arithmetic;
mod base_filters;
pub(crate) mod built_in_names;
mod comparison;
mod environment;
mod error;
mod lexer;
mod node;
mod number_filters;
mod program;
mod rewrite;
mod scanner;
mod sorting;
pub(crate) mod syntax;
mod template;
mod text_limits;
pub(crate) mod types;

pub(crate) use comparison::ORDERING_TESTS;
#[cfg(test)]
pub(crate) use environment::ENVIRONMENT;
pub use error::EvalError;
pub(crate) use node::TemplateNode;
pub(crate) use program::NESTING_ERROR_MESSAGE;
pub(crate) use scanner::VariableReference;
pub(crate) use syntax::SyntaxError;
pub use template::{Expr, Template};
