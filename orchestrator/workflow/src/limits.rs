//! Size limits for workflows and values. Each is far above normal use, and keeps one oversized file or
//! model output from blocking an orchestrator.

use std::time::Duration;

/// A workflow file and its instruction files together.
pub const MAX_SOURCE_BYTES: usize = 4 << 20;
/// Scene bodies count as steps.
pub const MAX_STEPS: usize = 20_000;
/// Applies to errors and to warnings separately.
pub const MAX_DIAGNOSTICS: usize = 100;
/// Keys that are compared with an unknown key to find a suggestion.
pub const MAX_SUGGESTION_CANDIDATES: usize = 1000;

/// Also applies to tool names derived from a name, because providers reject longer ones.
pub const MAX_NAME_CHARS: usize = 64;
/// A model or tool name from the worker configuration.
pub const MAX_WORKER_CONFIG_NAME_BYTES: usize = 200;
pub const MAX_TASKS: u64 = 1_000_000;
pub const MAX_TOKENS: u64 = 1_000_000_000_000;
/// Applies to `hops`, `attempts`, `max_turns` and `rounds`.
pub const MAX_COUNT: u64 = 100_000;
pub const MAX_DURATION: Duration = Duration::from_hours(366 * 24);

/// Below the 128 levels that JSON parsers accept, so that a result envelope can contain the value.
pub const MAX_VALUE_DEPTH: usize = 100;
/// List items and map entries that one evaluation creates.
pub const MAX_CREATED_VALUES: usize = 5_000_000;
/// One unit of MiniJinja fuel is an instruction or 64 bytes. This suffices to print `MAX_VALUE_BYTES`.
pub const MAX_FUEL: u64 = 20_000_000;
/// The fuel of a template that captures output. MiniJinja buffers and copies all of it, up to 64 bytes a unit.
pub const MAX_CAPTURING_FUEL: u64 = MAX_FUEL / 4;
/// An operand or result of arithmetic on long numbers, written without an exponent.
pub const MAX_ARITHMETIC_DIGITS: u64 = 1_000;

// MiniJinja compiles recursively, so the following limits prevent a stack overflow.
pub const MAX_OPERATOR_DEPTH: usize = 200;
pub const MAX_BRACKET_DEPTH: usize = 24;
pub const MAX_BLOCK_DEPTH: usize = 64;
/// Operator rewriting puts each right operand in brackets too.
pub const MAX_REWRITTEN_BRACKET_DEPTH: usize = 2 * MAX_BRACKET_DEPTH;
