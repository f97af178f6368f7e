//! Comparing arbitrary-precision JSON numbers with their 64-bit approximations.

use serde_json::Number;

/// The digits of a decimal number without its sign, point, exponent, and leading and trailing zeros.
pub fn get_significant_digits(text: &str) -> String {
    let mantissa = text.split(['e', 'E']).next().unwrap_or_default();
    let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
    digits.trim_matches('0').into()
}

pub fn is_integer_literal(number: &Number) -> bool {
    !number.as_str().contains(['.', 'e', 'E'])
}

pub fn is_64_bit_integer(number: &Number) -> bool {
    (number.is_u64() || number.is_i64()) && number.as_str() != "-0"
}

/// Returns a 64-bit integer unchanged, and any other number as the shortest literal of the nearest `f64`.
pub fn round_to_64_bits(number: &Number) -> Number {
    let rounded = number.as_f64().filter(|_| !is_64_bit_integer(number)).and_then(Number::from_f64);
    rounded.unwrap_or_else(|| number.clone())
}

/// Whether [`round_to_64_bits`] drops digits of `number`, or turns an integer into a float.
pub fn exceeds_64_bits(number: &Number) -> bool {
    let [exact, rounded] =
        [number, &round_to_64_bits(number)].map(|number| get_significant_digits(number.as_str()));
    exact != rounded || is_integer_literal(number) && !number.is_u64() && !number.is_i64()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounding_reports_exactly_the_numbers_that_it_changes() {
        for (text, rounded, is_changed) in [
            ("18446744073709551615", "18446744073709551615", false),
            ("1.10", "1.1", false),
            ("1E2", "100.0", false),
            ("-0", "-0.0", false),
            ("0.30000000000000004", "0.30000000000000004", false),
            ("0.10000000000000000001", "0.1", true),
            ("1e-999", "0.0", true),
            ("10000000000000000000000000", "1e+25", true),
            ("12345678901234567890123456", "1.2345678901234568e+25", true),
        ] {
            let number: Number = text.parse().unwrap();
            assert_eq!((round_to_64_bits(&number).as_str(), exceeds_64_bits(&number)), (rounded, is_changed));
        }
    }
}
