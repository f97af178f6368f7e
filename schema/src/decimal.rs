//! Exact comparison of JSON numbers, in time that is linear in their length.

use std::cmp::Ordering;

/// A number as `0.digits × 10^exponent`. Equal numbers have equal fields, regardless of notation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Decimal {
    is_negative: bool,
    /// ASCII, with no leading or trailing zero. Empty for zero.
    digits: Vec<u8>,
    exponent: i128,
}

impl Decimal {
    /// `text` must be a JSON number. An exponent outside the range of `i128` saturates.
    pub fn parse(text: &str) -> Self {
        let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
        let saturated = if exponent.starts_with('-') { i128::MIN } else { i128::MAX };
        let exponent = exponent.parse().unwrap_or(saturated);
        let unsigned = mantissa.trim_start_matches('-');
        let integer_length = unsigned.find('.').unwrap_or(unsigned.len());
        let all_digits = unsigned.replace('.', "");
        let significant = all_digits.trim_start_matches('0');
        if significant.is_empty() {
            return Self::default();
        }
        let leading_zero_count = all_digits.len() - significant.len();
        Self {
            is_negative: mantissa.starts_with('-'),
            digits: significant.trim_end_matches('0').into(),
            exponent: exponent.saturating_add(integer_length as i128 - leading_zero_count as i128),
        }
    }

    /// The number of digits when written without an exponent.
    pub fn count_expanded_digits(&self) -> u64 {
        let length = self.digits.len() as i128;
        let count =
            if self.exponent < 0 { length.saturating_sub(self.exponent) } else { length.max(self.exponent) };
        count.try_into().unwrap_or(u64::MAX)
    }

    fn signum(&self) -> i8 {
        if self.is_negative { -1 } else { i8::from(!self.digits.is_empty()) }
    }
}

impl Ord for Decimal {
    fn cmp(&self, other: &Self) -> Ordering {
        let magnitude = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        self.signum().cmp(&other.signum()).then(if self.is_negative {
            magnitude.reverse()
        } else {
            magnitude
        })
    }
}

impl PartialOrd for Decimal {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
