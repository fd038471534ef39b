//! Kubernetes quantities, held exactly. Floats would round a charge, and a wrong charge is permanent.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Add, Mul};
use std::str::FromStr;

use serde::de::{self, Deserialize, Deserializer, Visitor};

const NANO: i128 = 1_000_000_000;
/// Kubernetes caps a quantity at the largest 64-bit integer.
const MAX: i128 = i64::MAX as i128 * NANO;
const LONGEST: usize = 128;
const DECIMAL: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// A number of billionths, rounded away from zero as Kubernetes rounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Quantity(i128);

pub type Quantities = BTreeMap<String, Quantity>;
/// Amounts as schedulers count them: millicores for cpu, whole units for the rest.
pub type Amounts = BTreeMap<String, i64>;

impl Quantity {
    pub const ZERO: Self = Self(0);

    fn capped(nanos: i128) -> Self {
        Self(nanos.clamp(-MAX, MAX))
    }

    pub fn whole(units: i64) -> Self {
        Self::capped(i128::from(units) * NANO)
    }

    pub fn nanos(self) -> i128 {
        self.0
    }

    /// The next whole number away from zero, as Go's `Quantity.Value` gives it.
    pub fn rounded_up(self) -> Self {
        Self::capped((self.0.abs() + NANO - 1) / NANO * NANO * self.0.signum())
    }

    /// Rounds up to the unit in which `resource` is counted. A negative quantity counts as nothing.
    pub fn amount(self, resource: &str) -> i64 {
        let unit = if resource == "cpu" { NANO / 1000 } else { NANO };
        i64::try_from((self.0.max(0) + unit - 1) / unit).unwrap_or(i64::MAX)
    }
}

pub fn amounts(quantities: &Quantities) -> Amounts {
    quantities.iter().map(|(name, quantity)| (name.clone(), quantity.amount(name))).collect()
}

/// Adds to one entry of a total.
pub fn add_to<K: Ord>(totals: &mut BTreeMap<K, i64>, key: K, amount: i64) {
    let total = totals.entry(key).or_default();
    *total = total.saturating_add(amount);
}

pub fn is_bytes(resource: &str) -> bool {
    matches!(resource, "memory" | "ephemeral-storage") || resource.starts_with("hugepages-")
}

fn spell_in(amount: i64, base: i64, suffixes: &[&str]) -> String {
    let (mut value, mut step) = (amount, 0);
    while value % base == 0 && step + 1 < suffixes.len() {
        value /= base;
        step += 1;
    }
    format!("{value}{}", suffixes[step])
}

/// Spells an amount as a person would write it: `1500m`, `2`, `8Gi`, `128G`.
pub fn spell(resource: &str, amount: i64) -> String {
    if amount == 0 {
        return "0".into();
    }
    if resource == "cpu" {
        return spell_in(amount, 1000, &DECIMAL[2..]);
    }
    let (decimal, binary) = (spell_in(amount, 1000, &DECIMAL[3..]), spell_in(amount, 1024, &BINARY));
    // Any resource may be bytes, but a small multiple of 1024 is more likely a count.
    let may_be_binary = amount % 1024 == 0 && (is_bytes(resource) || amount >= 1 << 17);
    if may_be_binary && binary.len() <= decimal.len() + 1 { binary } else { decimal }
}

pub fn spell_all(amounts: &Amounts) -> BTreeMap<&str, String> {
    amounts.iter().map(|(name, &amount)| (name.as_str(), spell(name, amount))).collect()
}

impl Add for Quantity {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::capped(self.0 + other.0)
    }
}

impl Mul for Quantity {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        // In two parts, because the product of two counts of billionths overflows.
        let (a, b) = (self.0.abs(), other.0.abs());
        let fraction = (a * (b % NANO) + NANO - 1) / NANO;
        let size = a.saturating_mul(b / NANO).saturating_add(fraction);
        Self::capped(size * self.0.signum() * other.0.signum())
    }
}

/// A suffix as a power of ten and a power of 1024.
fn scale(suffix: &str) -> Option<(i64, usize)> {
    if let Some(step) = DECIMAL.iter().position(|known| *known == suffix) {
        return Some((step as i64 * 3 - 9, 0));
    }
    if let Some(step) = BINARY.iter().position(|known| *known == suffix) {
        return Some((0, step));
    }
    let exponent: i32 = suffix.strip_prefix(['e', 'E'])?.parse().ok()?;
    Some((exponent.into(), 0))
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > LONGEST {
            return Err(format!("a quantity is at most {LONGEST} characters long"));
        }
        let invalid = || format!("{text:?} is not a quantity, such as 500m, 2 or 8Gi");
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let end = unsigned.find(|c: char| !c.is_ascii_digit() && c != '.');
        let (number, suffix) = unsigned.split_at(end.unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.contains('.') || whole.len() + fraction.len() == 0 {
            return Err(invalid());
        }
        let (tens, kibis) = scale(suffix).ok_or_else(invalid)?;

        let signed = |nanos: i128| Self::capped(if text.starts_with('-') { -nanos } else { nanos });
        // Nearly every quantity is a small whole number with a suffix.
        if let (Ok(small), Ok(zeros @ ..=27)) = (number.parse::<u32>(), u32::try_from(tens + 9)) {
            return Ok(signed(i128::from(small) * 10i128.pow(zeros) * (1 << (10 * kibis))));
        }

        // Long multiplication, lowest digit first, so that no length of mantissa loses a digit.
        let mut digits: Vec<u32> = whole.bytes().chain(fraction.bytes()).rev().map(|b| u32::from(b - b'0')).collect();
        for _ in 0..kibis {
            digits.extend([0; 4]);
            let mut carry = 0;
            for digit in &mut digits {
                let product = *digit * 1024 + carry;
                (*digit, carry) = (product % 10, product / 10);
            }
        }
        let shift = tens + 9 - fraction.len() as i64;
        let (dropped, kept) = digits.split_at(usize::try_from(-shift).unwrap_or(0).min(digits.len()));
        let nanos = kept
            .iter()
            .rev()
            .fold(0i128, |n, &digit| n.saturating_mul(10).saturating_add(digit.into()))
            .saturating_mul(10i128.saturating_pow(shift.clamp(0, 40) as u32))
            .saturating_add(dropped.iter().any(|&digit| digit != 0).into());
        Ok(signed(nanos))
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct StringOrNumber;
        impl Visitor<'_> for StringOrNumber {
            type Value = Quantity;
            fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
                f.write_str("a quantity, such as 500m, 2 or 8Gi")
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Quantity, E> {
                text.trim().parse().map_err(E::custom)
            }
            fn visit_u64<E: de::Error>(self, n: u64) -> Result<Quantity, E> {
                Ok(Quantity::capped(i128::from(n) * NANO))
            }
            fn visit_i64<E: de::Error>(self, n: i64) -> Result<Quantity, E> {
                Ok(Quantity::capped(i128::from(n) * NANO))
            }
            fn visit_f64<E: de::Error>(self, n: f64) -> Result<Quantity, E> {
                self.visit_str(&format!("{n:e}"))
            }
        }
        deserializer.deserialize_any(StringOrNumber)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn q(text: &str) -> Quantity {
        text.parse().unwrap()
    }

    #[test]
    fn values_are_exact() {
        for (text, nanos) in [
            ("0", 0),
            ("1.5Gi", 1_610_612_736 * NANO),
            ("500m", NANO / 2),
            (".5", NANO / 2),
            ("5.", 5 * NANO),
            ("+1e3", 1000 * NANO),
            ("1E", 10i128.pow(27)),
            ("1E-3", NANO / 1000),
            ("0.1n", 1),
            ("-0.1n", -1),
            ("1e-2000000000", 1),
            ("0e2000000000", 0),
            ("1e2000000000", MAX),
            ("16Ei", MAX),
            ("0.000000000000000000000000000000000000000001Ki", 1),
        ] {
            assert_eq!(q(text).nanos(), nanos, "{text}");
        }
        assert_eq!((q("1M") + q("1Mi")).amount("memory"), 2_048_576);
        assert_eq!((q("3") * q("0.1")).amount("cpu"), 300);
        assert_eq!(q("8Ei") * q("-8Ei"), q("-16Ei"));
    }

    #[test]
    fn nonsense_is_refused() {
        for text in ["", "Gi", ".", "-", "1.2.3", "1gi", "1K", "1 Gi", "1e", "1e1.5", "--1", "1e99999999999", "١"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }

    #[test]
    fn amounts_round_up_and_never_go_below_zero() {
        assert_eq!(q("100u").amount("cpu"), 1);
        assert_eq!(q("500m").amount("nvidia.com/gpu"), 1);
        assert_eq!(q("-3").amount("memory"), 0);
        assert_eq!(q("8Ei").amount("cpu"), i64::MAX);
    }

    #[test]
    fn spelling_is_canonical() {
        assert_eq!(spell("cpu", 1500), "1500m");
        assert_eq!(spell("cpu", 2000), "2");
        assert_eq!(spell("memory", 3 << 29), "1536Mi");
        assert_eq!(spell("memory", 1_000_000_000), "1G");
        assert_eq!(spell("memory", 128_000_000_000), "128G");
        assert_eq!(spell("example.com/credit", 2048), "2048");
        assert_eq!(
            [640 << 30, 1000 << 30, 80_000_000].map(|amount| spell("gpu.memory", amount)),
            ["640Gi", "1000Gi", "80M"]
        );
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn what_is_spelt_reads_back(n in 0..i64::MAX, shift in 0..63u32, zeros in 0..63u32, resource in "cpu|memory|pods") {
            let amount = (n >> shift >> zeros) << zeros;
            prop_assert_eq!(q(&spell(&resource, amount)).amount(&resource), amount);
        }

        #[test]
        fn decimals_equal_integer_arithmetic(whole in 0..1_000i128, milli in 0..1000i128, step in 0..6u32) {
            let text = format!("{whole}.{milli:03}{}", BINARY[step as usize]);
            prop_assert_eq!(q(&text).nanos(), (whole * 1000 + milli) * 1_000_000 * 1024i128.pow(step));
        }

        #[test]
        fn a_trailing_point_changes_nothing(number in any::<u32>(), suffix in "[numkMGTPE]?|[KMGTPE]i|e-?[0-9]{1,2}") {
            prop_assert_eq!(q(&format!("{number}{suffix}")), q(&format!("{number}.0{suffix}")));
        }

        #[test]
        fn any_text_is_read_or_refused_within_the_cap(text in "[-+]?[0-9.]{0,60}([eE][-+]?[0-9]{0,11}|[numkKMGTPE]i?|.)?") {
            if let Ok(value) = text.parse::<Quantity>() {
                prop_assert!((value * value + value).nanos().abs() <= MAX);
            }
        }
    }
}
