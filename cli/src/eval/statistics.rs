//! Statistics for success rates. The sample unit is the case, because its repeats are not independent.

/// A difference is significant if its p-value is below this level.
pub const SIGNIFICANCE_LEVEL: f64 = 0.05;

/// The 97.5th percentile of the normal distribution.
const Z_SCORE: f64 = 1.959_964;

/// The 95% Wilson score interval.
pub fn compute_wilson_interval(rate: f64, case_count: usize) -> (f64, f64) {
    let cases = case_count as f64;
    let centre = rate + Z_SCORE * Z_SCORE / (2.0 * cases);
    let spread = Z_SCORE * (rate * (1.0 - rate) / cases + Z_SCORE * Z_SCORE / (4.0 * cases * cases)).sqrt();
    let scale = 1.0 + Z_SCORE * Z_SCORE / cases;
    (((centre - spread) / scale).max(0.0), ((centre + spread) / scale).min(1.0))
}

/// The p-value of the exact two-sided sign test.
pub fn compute_sign_test_p_value(wins: usize, losses: usize) -> f64 {
    let sample_size = wins + losses;
    // Uses logarithms, because 2^-`sample_size` underflows above about 1,000.
    let mut log_term = -(sample_size as f64) * std::f64::consts::LN_2;
    let mut tail_probability = log_term.exp();
    for success_count in 1..=wins.min(losses) {
        log_term += ((sample_size - success_count + 1) as f64 / success_count as f64).ln();
        tail_probability += log_term.exp();
    }
    (2.0 * tail_probability).min(1.0)
}

pub fn compute_median(mut values: Vec<u64>) -> u64 {
    values.sort_unstable();
    match values.len() {
        0 => 0,
        count => values[(count - 1) / 2].midpoint(values[count / 2]),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_close(actual: f64, expected: f64) -> bool {
        (actual - expected).abs() < 1e-4
    }

    #[test]
    fn intervals_match_the_wilson_reference_values() {
        for (rate, cases, low, high) in
            [(0.5, 10, 0.2366, 0.7634), (0.0, 20, 0.0, 0.1611), (1.0, 5, 0.5655, 1.0)]
        {
            let actual = compute_wilson_interval(rate, cases);
            assert!(is_close(actual.0, low) && is_close(actual.1, high), "{actual:?}");
        }
    }

    #[test]
    fn significance_requires_at_least_six_wins_and_no_losses() {
        for (wins, losses, expected) in
            [(0, 0, 1.0), (5, 0, 2.0 / 32.0), (0, 6, 2.0 / 64.0), (8, 2, 112.0 / 1024.0), (3, 3, 1.0)]
        {
            assert!(is_close(compute_sign_test_p_value(wins, losses), expected), "{wins} to {losses}");
        }
        assert!(compute_sign_test_p_value(1010, 990) > 0.6 && compute_sign_test_p_value(1100, 900) < 1e-4);
    }

    #[test]
    fn the_median_of_an_even_count_is_the_midpoint() {
        assert_eq!([compute_median(vec![9, 1, 5]), compute_median(vec![10, 2, 4, 100])], [5, 7]);
    }
}
