//! Heuristics that decide from a setting's name and value whether it is a secret.

const SECRET_WORDS: &[&str] = &[
    "token",
    "secret",
    "password",
    "passwd",
    "passphrase",
    "authorization",
    "cookie",
    "credential",
    "credentials",
    "accesskey",
    "privatekey",
    "secretkey",
    "apikey",
];
/// These also occur in the names of other settings, such as `SORT_KEY=created_at`.
const AMBIGUOUS_WORDS: &[&str] = &["key", "auth", "pass", "pwd", "pat", "sig", "signature", "dsn"];
/// A name such as `TOKEN_FILE` refers to a secret and does not contain it.
const REFERENCE_SUFFIXES: &[&str] = &["file", "path", "dir", "url", "name", "type", "header"];
/// `TOKEN_LIMIT` and `MAX_TOKEN` are quantities, which results may contain by coincidence.
const QUANTITY_WORDS: &[&str] =
    &["max", "min", "limit", "count", "size", "length", "timeout", "ttl", "expiry"];
/// Prefixes of well-known API keys. A value with one is a secret under any name.
const KEY_PREFIXES: &[&str] =
    &["sk-", "sk_", "rk_", "ghp_", "gho_", "ghs_", "github_pat_", "glpat-", "xoxb-", "xoxp-", "AIza", "eyJ"];
/// Shorter values with such a prefix, such as the locale `sk_SK.UTF-8`, are not keys.
const MIN_PREFIXED_KEY_BYTES: usize = 20;
/// A longer alphabetic value is more likely a generated key than an identifier.
const MAX_IDENTIFIER_BYTES: usize = 15;

pub(crate) fn is_secret(name: &str, value: &str) -> bool {
    if value.len() >= MIN_PREFIXED_KEY_BYTES && KEY_PREFIXES.iter().any(|prefix| value.starts_with(prefix)) {
        return true;
    }
    let name = name.to_ascii_lowercase().replace('-', "_").replace("api_key", "apikey");
    let split_name = || name.split(['_', ' ']);
    if split_name().next_back().is_some_and(|suffix| REFERENCE_SUFFIXES.contains(&suffix)) {
        return false;
    }
    if value.parse::<u64>().is_ok() && split_name().any(|word| QUANTITY_WORDS.contains(&word)) {
        return false;
    }
    let is_identifier =
        value.len() <= MAX_IDENTIFIER_BYTES && value.chars().all(|c| c.is_alphabetic() || c == '_');
    split_name().any(|word| {
        SECRET_WORDS.iter().any(|secret_word| word.ends_with(secret_word))
            || (AMBIGUOUS_WORDS.contains(&word) && !is_identifier)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_detected_from_both_name_and_value() {
        for (name, value, expected) in [
            ("SORT_KEY", "created_at", false),
            ("MAX_TOKENS", "100000", false),
            ("TOKEN_FILE", "/run/token", false),
            ("SHOP_KEY", "sk-shop", true),
            ("X-Api-Key", "letmein", true),
            ("PGPASSWORD", "letmein", true),
            ("TOKEN_PROD", "letmein", true),
            ("accessKey", "letmein", true),
            ("X-Shop", "sk-live-0123456789abcdef", true),
            ("--token-limit", "128000", false),
            ("LANG", "sk_SK.UTF-8", false),
        ] {
            assert_eq!(is_secret(name, value), expected, "{name}");
        }
    }
}
