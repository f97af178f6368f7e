//! Results go to stdout. Progress, warnings and hints go to stderr.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
};

use anyhow::{Context, Result};
use serde::Serialize;

use super::escape::{escape_json, escape_text};

pub fn print_stdout(text: impl Display) -> Result<()> {
    write_stdout_line(&escape_text(&text.to_string()))
}

/// Prints `value` to stdout as one line.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_raw_json(&serde_json::to_string(value)?)
}

pub fn print_raw_json(json: &str) -> Result<()> {
    write_stdout_line(&escape_json(json))
}

fn write_stdout_line(text: &str) -> Result<()> {
    match writeln!(io::stdout(), "{}", text.trim_suffix('\n')) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

pub fn print_stderr(text: impl Display) {
    // A failed write to stderr cannot be reported.
    let _ = writeln!(io::stderr(), "{}", escape_text(text.to_string().trim_end()));
}
