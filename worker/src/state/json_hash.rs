//! Hashes JSON text so that equal numbers, such as `1.0` and `1.00`, have equal hashes.

use std::hash::{DefaultHasher, Hash, Hasher};

/// Scans `json` instead of parsing it, because a tool's result may be `MAX_VALUE_BYTES` long.
pub fn hash_json(json: &str) -> u64 {
    let (mut hasher, bytes) = (DefaultHasher::new(), json.as_bytes());
    let (mut index, mut hashed_length, mut in_string) = (0, 0, false);
    while let Some(byte) = bytes.get(index) {
        match byte {
            b'\\' => index += 1,
            b'"' => in_string = !in_string,
            b'0'..=b'9' | b'-' if !in_string => {
                let length =
                    bytes[index..].iter().take_while(|byte| b"0123456789+-.eE".contains(byte)).count();
                hasher.write(&bytes[hashed_length..index]);
                hash_number(&json[index..index + length], &mut hasher);
                hashed_length = index + length;
                index = hashed_length - 1;
            }
            _ => {}
        }
        index += 1;
    }
    hasher.write(&bytes[hashed_length..]);
    hasher.finish()
}

/// Hashes the sign, the significant digits and the exponent. An `f64` would merge distinct long ids.
fn hash_number(number: &str, hasher: &mut DefaultHasher) {
    let (mantissa, exponent) = number.split_once(['e', 'E']).unwrap_or((number, "0"));
    let Ok(exponent) = exponent.parse::<i32>() else { return number.hash(hasher) };
    let mantissa = mantissa.trim_start_matches('-');
    let Some(start) = mantissa.find(|digit| !matches!(digit, '0' | '.')) else { return hasher.write_u8(0) };
    let point_index = mantissa.find('.').unwrap_or(mantissa.len());
    let magnitude = i64::from(exponent) + point_index as i64 - start as i64 + i64::from(start > point_index);
    (number.starts_with('-'), magnitude).hash(hasher);
    mantissa[start..]
        .trim_end_matches(['0', '.'])
        .split('.')
        .for_each(|digits| hasher.write(digits.as_bytes()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_compared_by_value_and_strings_by_text() {
        for (left, right, expected_equal) in [
            ("1.0", "1.00", true),
            ("[100,0.5]", "[1e+2,5E-1]", true),
            ("12.50", "0.0125e3", true),
            ("-0.0", "0", true),
            ("1", "-1", false),
            ("1", "10", false),
            ("0.1", "0.01", false),
            ("1.01", "1.1", false),
            ("[1,23]", "[12,3]", false),
            ("12345678901234567890123456", "12345678901234567890123457", false),
            ("1e99999999999", "1e99999999998", false),
            (r#""1.0""#, r#""1.00""#, false),
            (r#"["\"1.0"]"#, r#"["\"1.00"]"#, false),
            (r#"["é\\",1.0]"#, r#"["é\\",1.00]"#, true),
        ] {
            assert_eq!(hash_json(left) == hash_json(right), expected_equal, "{left} {right}");
        }
    }
}
