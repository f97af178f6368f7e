//! The MiniJinja environments: strict about undefined values, limited in work, and printing JSON.

use std::sync::LazyLock;

use minijinja::{AutoEscape, Environment, UndefinedBehavior};

use super::syntax::build_syntax;
use super::{arithmetic, base_filters, comparison, number_filters, sorting, text_limits};
use crate::limits::{MAX_BLOCK_DEPTH, MAX_FUEL};
use crate::value::to_json;

/// Evaluates sources after operator rewriting.
pub(crate) static ENVIRONMENT: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = build_base_environment();
    arithmetic::register_filters(&mut environment);
    comparison::register_tests(&mut environment);
    number_filters::register_filters(&mut environment);
    sorting::register_filters(&mut environment);
    text_limits::register_filters(&mut environment);
    environment
});

/// Evaluates sources as written, with MiniJinja's built-in operators.
pub(super) static FORMAT_1_ENVIRONMENT: LazyLock<Environment<'static>> =
    LazyLock::new(build_base_environment);

/// The configuration that all journal formats share. A change in behaviour belongs in [`ENVIRONMENT`].
fn build_base_environment() -> Environment<'static> {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    // Makes errors name the undefined variable. It has no cost unless an error occurs.
    environment.set_debug(true);
    environment.set_fuel(Some(MAX_FUEL));
    environment.set_recursion_limit(MAX_BLOCK_DEPTH);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_syntax(build_syntax());
    environment.set_formatter(|output, _, value| match value.as_str() {
        Some(text) => Ok(output.write_str(text)?),
        // In strict mode, only an `if` without `else` passes an undefined value to the formatter.
        None if value.is_undefined() => Ok(()),
        None => Ok(output.write_str(&to_json(value)?)?),
    });
    // `debug()` reads every step's output without creating a dependency.
    environment.remove_global("debug");
    // `namespace()` can nest a value so deeply that dropping it overflows the stack.
    environment.remove_global("namespace");
    environment.add_global("null", ());
    base_filters::register_filters(&mut environment);
    environment
}
