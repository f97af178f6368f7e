//! All terminal input and output. Output is escaped, so that text from a model, a tool or a file cannot
//! inject control sequences.

mod escape;
pub mod format;
pub mod hint;
mod output;
mod prompt;
pub mod report;
mod table;
pub mod transcript;
pub mod tree;

pub use escape::{escape_json, escape_text};
pub use output::{print_json, print_raw_json, print_stderr, print_stdout};
pub use prompt::{is_interactive, prompt_for_line};
pub use table::Table;
