//! Exact decimal numbers.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use num_bigint::BigInt;

use crate::limits::{Exceeded, MAX_DIGITS};
use crate::{Invalid, InvalidKind};

/// Zeros after the point past which the text has an exponent. A scale alone must not make a long text.
const MAX_LEADING_ZEROS: usize = 100;

/// The digits that any `f64` carries without loss.
const EXACT_IN_A_DOUBLE: usize = 15;

/// An exact decimal of any precision: an integer, times ten to the power of minus its scale.
///
/// It keeps its scale, so `1.50` prints as `1.50` and does not equal `1.5`. It has no arithmetic: its text parses into
/// any decimal crate's type, and serde carries it as that text.
#[derive(Clone, Eq)]
pub struct Decimal {
    /// The integer in decimal, with a minus if it is negative and no leading zero.
    unscaled: String,
    scale: i32,
    /// The JSON number that a `Value` read it from, and writes again.
    literal: Option<Box<str>>,
}

fn too_long() -> Invalid {
    Invalid::typed("DecimalError", InvalidKind::Limit, Exceeded::Digits.message())
}

impl Decimal {
    /// `Decimal::new(150, 2)` is `1.50`.
    pub fn new(unscaled: i128, scale: i32) -> Self {
        Self { unscaled: unscaled.to_string(), scale, literal: None }
    }

    /// The digits after the point.
    pub fn scale(&self) -> i32 {
        self.scale
    }

    /// The number without its point, if that fits. It does for up to 38 digits.
    pub fn unscaled(&self) -> Option<i128> {
        self.unscaled.parse().ok()
    }

    /// From a big-endian two's-complement integer.
    pub(crate) fn from_bytes(bytes: &[u8], scale: i32) -> Result<Self, Invalid> {
        let Some(first) = bytes.first() else {
            let message = "expected the digits of a decimal, found no bytes";
            return Err(Invalid::typed("DecimalError", InvalidKind::Undecodable, message));
        };
        if bytes.len() <= size_of::<i128>() {
            let sign = if *first >= 0x80 { -1 } else { 0 };
            return Ok(Self::new(bytes.iter().fold(sign, |high, byte| high << 8 | i128::from(*byte)), scale));
        }
        // A byte holds more than 2.4 digits.
        if bytes.len() > MAX_DIGITS * 5 / 12 {
            return Err(too_long());
        }
        Ok(Self { unscaled: BigInt::from_signed_bytes_be(bytes).to_string(), scale, literal: None })
    }

    pub(crate) fn unscaled_bytes(&self) -> Vec<u8> {
        self.unscaled.parse::<BigInt>().unwrap_or_default().to_signed_bytes_be()
    }

    pub(super) fn whole(number: impl fmt::Display) -> Self {
        Self { unscaled: number.to_string(), scale: 0, literal: None }
    }

    /// Its text as a JSON number, if it came as one.
    pub(crate) fn literal(&self) -> Option<&str> {
        self.literal.as_deref()
    }

    pub(super) fn written_as(self, literal: impl Into<Box<str>>) -> Self {
        Self { literal: Some(literal.into()), ..self }
    }

    /// The nearest float, if that has all its digits. `0.1` has one, and so has the `0.10000000000000001` that C prints.
    pub(crate) fn to_float<F: FromStr + fmt::LowerExp>(&self) -> Option<F> {
        // The longest that a double's digits can be.
        const MOST: usize = 767;
        let float: F = self.literal().map_or_else(|| self.to_string().parse(), str::parse).ok()?;
        let places = self.digits().trim_end_matches('0').len().saturating_sub(1).min(MOST);
        let is_same = |text: String| {
            let printed = text.parse::<Self>().ok().and_then(|it| it.rescaled(u32::MAX, self.scale));
            printed.as_ref() == Some(self)
        };
        (is_same(format!("{float:e}")) || is_same(format!("{float:.places$e}"))).then_some(float)
    }

    pub(crate) fn from_double(number: f64) -> Option<Self> {
        let decimal: Self = number.to_string().parse().ok()?;
        (decimal.digits().len() <= EXACT_IN_A_DOUBLE).then_some(decimal)
    }

    fn digits(&self) -> &str {
        self.unscaled.trim_start_matches('-')
    }

    /// The most that its text can take.
    pub(crate) fn text_size(&self) -> usize {
        self.unscaled.len() + (self.scale.unsigned_abs() as usize).min(MAX_LEADING_ZEROS)
    }

    /// The same number at another scale, unless that takes rounding or too many digits.
    pub(crate) fn rescaled(&self, precision: u32, scale: i32) -> Option<Self> {
        if self.unscaled == "0" {
            return Some(Self::new(0, scale));
        }
        let shift = i64::from(scale) - i64::from(self.scale);
        let digits = usize::try_from(self.digits().len() as i64 + shift).ok()?;
        if digits < self.digits().trim_end_matches('0').len() || digits > MAX_DIGITS.min(precision as usize) {
            return None;
        }
        let length = digits + self.unscaled.len() - self.digits().len();
        Some(Self {
            unscaled: self.unscaled.chars().chain(std::iter::repeat('0')).take(length).collect(),
            scale,
            literal: None,
        })
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = self.digits();
        let text = match usize::try_from(self.scale) {
            Ok(0) => digits.to_owned(),
            Ok(scale) if scale < digits.len() => {
                let (whole, fraction) = digits.split_at(digits.len() - scale);
                [whole, ".", fraction].concat()
            }
            Ok(scale) if scale - digits.len() <= MAX_LEADING_ZEROS => {
                ["0.", &"0".repeat(scale - digits.len()), digits].concat()
            }
            _ => format!("{digits}E{:+}", -i64::from(self.scale)),
        };
        f.pad_integral(digits.len() == self.unscaled.len(), "", &text)
    }
}

impl fmt::Debug for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Decimal {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let parts = || {
            let (number, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
            let unsigned = number.strip_prefix(['-', '+']).unwrap_or(number);
            let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
            let scale = i32::try_from((fraction.len() as i64).checked_sub(exponent.parse().ok()?)?).ok()?;
            let digits = [whole, fraction].concat();
            (!digits.is_empty() && digits.bytes().all(|digit| digit.is_ascii_digit())).then_some((digits, scale))
        };
        let refuse = || Invalid::typed("DecimalError", InvalidKind::Incompatible, "expected a decimal such as -12.50");
        let (digits, scale) = parts().ok_or_else(refuse)?;
        let unscaled = match digits.trim_start_matches('0') {
            "" => "0".to_owned(),
            // The bound on bytes lets a few digits more through, and their text must parse again.
            digits if digits.len() > MAX_DIGITS + MAX_DIGITS / 100 => return Err(too_long()),
            digits => [if text.starts_with('-') { "-" } else { "" }, digits].concat(),
        };
        Ok(Self { unscaled, scale, literal: None })
    }
}

impl PartialEq for Decimal {
    fn eq(&self, other: &Self) -> bool {
        self.scale == other.scale && self.unscaled == other.unscaled
    }
}

impl Hash for Decimal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.unscaled, self.scale).hash(state);
    }
}
