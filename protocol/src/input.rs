//! A submission's input: its normal form, and a digest that distinguishes a duplicate from a different input.

use std::{fmt, num::NonZeroU32};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, SeqAccess, Visitor},
};
use twox_hash::XxHash32;

/// Trims `input_json` and removes its byte order mark. An empty input becomes `{}`.
pub fn normalize_input(input_json: &str) -> &str {
    match input_json.trim_start_matches('\u{feff}').trim() {
        "" => "{}",
        json => json,
    }
}

/// Equal for two inputs that differ only in spacing, escapes or the order of keys. It is stored for
/// every retained run, so the algorithm is part of the format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputDigest(NonZeroU32);

impl InputDigest {
    pub fn compute(input_json: &str) -> Self {
        let json = normalize_input(input_json);
        let hash = serde_json::from_str(json).map_or_else(|_| hash_bytes(b'?', json), |ValueHash(hash)| hash);
        Self(NonZeroU32::new(hash).unwrap_or(NonZeroU32::MAX))
    }
}

fn hash_bytes(type_tag: u8, bytes: impl AsRef<[u8]>) -> u32 {
    XxHash32::oneshot(type_tag.into(), bytes.as_ref())
}

fn hash_pair(type_tag: u8, first: u32, second: u32) -> u32 {
    hash_bytes(type_tag, (u64::from(first) << 32 | u64::from(second)).to_le_bytes())
}

/// Hashes a JSON value while it is parsed, so that a large input needs no tree.
struct ValueHash(u32);

impl<'de> Deserialize<'de> for ValueHash {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(HashVisitor).map(Self)
    }
}

struct HashVisitor;

/// With `arbitrary_precision`, a number that is not a 64-bit integer arrives as a map of its text.
impl<'de> Visitor<'de> for HashVisitor {
    type Value = u32;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<u32, E> {
        Ok(hash_bytes(b'0', []))
    }

    fn visit_bool<E>(self, value: bool) -> Result<u32, E> {
        Ok(hash_bytes(b'b', [value.into()]))
    }

    fn visit_u64<E>(self, value: u64) -> Result<u32, E> {
        Ok(hash_bytes(b'u', value.to_le_bytes()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<u32, E> {
        Ok(hash_bytes(b'i', value.to_le_bytes()))
    }

    fn visit_str<E>(self, value: &str) -> Result<u32, E> {
        Ok(hash_bytes(b's', value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<u32, A::Error> {
        let mut hash = hash_bytes(b'[', []);
        while let Some(ValueHash(item)) = items.next_element()? {
            hash = hash_pair(b'[', hash, item);
        }
        Ok(hash)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<u32, A::Error> {
        let mut sum = 0_u32;
        while let Some((ValueHash(key), ValueHash(value))) = entries.next_entry()? {
            sum = sum.wrapping_add(hash_pair(b':', key, value));
        }
        Ok(hash_bytes(b'{', sum.to_le_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digests_are_equal_exactly_for_equal_values() {
        for (first, second, is_equal) in [
            (r#"{"a":1,"b":[true,null]}"#, "\u{feff}{ \"b\": [true, null],\r\n \"a\": 1 }", true),
            (r#"{"name":"发票"}"#, r#"{"name":"\u53d1\u7968"}"#, true),
            ("", "{}", true),
            ("not JSON", "not JSON", true),
            ("[1,2]", "[2,1]", false),
            (r#"{"a":1,"b":2}"#, r#"{"a":2,"b":1}"#, false),
            ("1", r#""1""#, false),
            ("{}", "[]", false),
            ("19.5", "19.6", false),
            ("12345678901234567890123456", "12345678901234567890123457", false),
        ] {
            let digests = [first, second].map(InputDigest::compute);
            assert_eq!(digests[0] == digests[1], is_equal, "{first} and {second}");
        }
    }

    #[test]
    fn the_stored_digest_is_stable() {
        let digest = InputDigest::compute(r#"{"a":[null,true,1,-1,1.5,"text"],"b":{}}"#);
        assert_eq!(digest.0.get(), 2631115383);
    }
}
