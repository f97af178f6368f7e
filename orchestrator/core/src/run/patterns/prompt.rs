//! Formatting shared by the built-in prompts.

/// Delimits untrusted `text` with `<tag>`, escaping any closing tag in it, so that a model does not take it
/// for instructions.
pub fn wrap_in_tag(tag: &str, text: &str) -> String {
    format!("<{tag}>\n{}\n</{tag}>", text.replace(&format!("</{tag}"), &format!("<\\/{tag}")))
}
