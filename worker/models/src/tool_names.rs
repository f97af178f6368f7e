//! Maps tool names to portable ones, which every provider accepts: `^[A-Za-z_][A-Za-z0-9_-]{0,63}$`.

use std::collections::HashSet;

use uuid::Uuid;

use crate::conversation::ToolSpec;

const MAX_NAME_BYTES: usize = 64;
const HASH_SUFFIX_BYTES: usize = 8;

/// Pairs of original and encoded names. They depend only on the tool list, so they are equal in every turn.
pub(crate) struct ToolNameMap<'a>(Vec<(&'a str, String)>);

impl<'a> ToolNameMap<'a> {
    pub fn new(tools: &'a [ToolSpec]) -> Self {
        let mut used_names: HashSet<String> = tools.iter().map(|tool| tool.name.clone()).collect();
        let pairs = tools.iter().map(|ToolSpec { name, .. }| {
            let portable_name = to_portable_name(name);
            let is_available = portable_name == *name || used_names.insert(portable_name.clone());
            (name.as_str(), if is_available { portable_name } else { append_hash(portable_name, name) })
        });
        Self(pairs.collect())
    }

    pub fn encode_name(&self, name: &str) -> String {
        self.0
            .iter()
            .find(|(original, _)| *original == name)
            .map_or_else(|| to_portable_name(name), |(_, encoded)| encoded.clone())
    }

    pub fn decode_name<'n>(&'n self, name: &'n str) -> &'n str {
        self.0.iter().find(|(_, encoded)| encoded == name).map_or(name, |(original, _)| original)
    }
}

fn to_portable_name(name: &str) -> String {
    let mut portable_name = name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    if !portable_name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_') {
        portable_name.insert(0, '_');
    }
    if portable_name.len() > MAX_NAME_BYTES { append_hash(portable_name, name) } else { portable_name }
}

fn append_hash(mut portable_name: String, name: &str) -> String {
    portable_name.truncate(MAX_NAME_BYTES - HASH_SUFFIX_BYTES - 1);
    let hash = Uuid::new_v5(&Uuid::NAMESPACE_OID, name.as_bytes()).to_string();
    format!("{portable_name}_{}", &hash[..HASH_SUFFIX_BYTES])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_round_trips_through_a_portable_encoding() {
        let long_name = "x".repeat(70);
        let original_names = [
            "files.read",
            "files_read",
            "files read",
            "git.log",
            "3d",
            "größe",
            &long_name,
            &format!("{long_name}y"),
        ];
        let tools = original_names.map(|name| ToolSpec {
            name: name.into(),
            description: String::new(),
            parameters: ().into(),
        });
        let name_map = ToolNameMap::new(&tools);
        for name in original_names {
            let encoded = name_map.encode_name(name);
            assert!(encoded.len() <= MAX_NAME_BYTES && to_portable_name(&encoded) == encoded, "{encoded}");
            assert_eq!(name_map.decode_name(&encoded), name);
        }
        assert_eq!(name_map.encode_name("git.log"), "git_log");
        assert_eq!(name_map.encode_name("files_read"), "files_read");
        assert_eq!(name_map.decode_name("unknown"), "unknown");
    }
}
