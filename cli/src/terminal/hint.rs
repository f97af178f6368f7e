//! Hints that contain `hopwise` commands, completed so that they work when pasted into a shell.

use std::{borrow::Cow, fmt::Display, sync::OnceLock};

use clap::{ArgMatches, Args, parser::ValueSource};
use hopwise_client::ConnectArgs;

use super::output::print_stderr;

/// The connection options of this command line, each preceded by a space. Excludes environment variables.
static CONNECTION_OPTIONS: OnceLock<String> = OnceLock::new();

pub fn set_connection_options(matches: &ArgMatches) {
    CONNECTION_OPTIONS.get_or_init(|| format_connection_options(matches));
}

/// Replaces each secret value with a placeholder.
pub fn format_connection_options(matches: &ArgMatches) -> String {
    let command = ConnectArgs::augment_args(clap::Command::new("hopwise"));
    let options = command.get_arguments().filter_map(|argument| {
        let (id, name) = (argument.get_id().as_str(), argument.get_long()?);
        matches.value_source(id).filter(|source| *source == ValueSource::CommandLine)?;
        let value = matches.get_raw(id)?.next()?.to_string_lossy();
        let is_secret = if id == "server" { value.contains('@') } else { argument.is_hide_env_values_set() };
        Some(format!(
            " --{name} {}",
            if is_secret { name.to_uppercase().into() } else { quote_shell_word(&value) }
        ))
    });
    options.collect()
}

pub fn quote_shell_word(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or(word.into())
}

/// Prints `hint` to stderr with connection options. Never pass text from a model, a tool or a question.
pub fn print_hint(hint: impl Display) {
    print_stderr(add_connection_options(&hint.to_string()));
}

/// Appends this command line's connection options to each `hopwise` command in `hint`.
pub fn add_connection_options(hint: &str) -> String {
    append_options(hint, CONNECTION_OPTIONS.get().map_or("", String::as_str))
}

fn append_options(mut hint: &str, options: &str) -> String {
    let mut completed = String::new();
    while let Some((before, arguments)) = hint.split_once("hopwise ") {
        completed.extend([before, "hopwise "]);
        hint = arguments;
        if before.is_empty() || before.ends_with(['`', ' ', '\n']) {
            let (arguments, after) = arguments.split_at(find_command_end(arguments));
            let is_local = arguments.starts_with("dev") && options.contains("--server");
            completed.extend([arguments, if is_local { "" } else { options }]);
            hint = after;
        }
    }
    completed + hint
}

/// A command ends at a backtick, a line break or two spaces, outside quotes.
fn find_command_end(text: &str) -> usize {
    let mut open_quote = None;
    let end = text.char_indices().find(|&(index, character)| {
        match (open_quote, character) {
            (None, '\'' | '"') => open_quote = Some(character),
            (Some(quote), _) if quote == character => open_quote = None,
            _ => {}
        }
        open_quote.is_none() && (matches!(character, '`' | '\n') || text[index..].starts_with("  "))
    });
    end.map_or(text.len(), |(index, _)| index)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_are_appended_to_each_command() {
        for (hint, expected) in [
            ("see `hopwise runs` or `hopwise dev`", "see `hopwise runs --server s` or `hopwise dev`"),
            (
                "  hopwise show a    shows\nthen: hopwise show b",
                "  hopwise show a --server s    shows\nthen: hopwise show b --server s",
            ),
            ("hopwise runs --batch 'a  `b'", "hopwise runs --batch 'a  `b' --server s"),
            (".hopwise is a directory", ".hopwise is a directory"),
        ] {
            assert_eq!(append_options(hint, " --server s"), expected);
        }
    }
}
