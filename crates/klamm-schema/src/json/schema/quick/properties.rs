//! An object's properties, and the order in which its writer is expected to give them.

use std::sync::OnceLock;

use hashbrown::HashMap;

#[derive(Default)]
pub(super) struct Properties {
    all: Vec<Property>,
    numbers: HashMap<Box<[u8]>, usize>,
    pub first: Guess,
}

/// The property that came at some point when that was first met. A writer keeps to one order.
#[derive(Default)]
pub(super) struct Guess(OnceLock<usize>);

pub(super) struct Property {
    pub shape: usize,
    /// Zero unless it is required.
    pub bit: u64,
    pub next: Guess,
    /// Its name, in quotes.
    pub quoted: Box<[u8]>,
    /// The first bytes of that, and a mask for them.
    head: (u128, u128),
}

impl Properties {
    /// The property of this name. If it is new, it has this shape.
    pub fn add(&mut self, name: &str, shape: usize) -> &mut Property {
        let number = *self.numbers.entry(name.as_bytes().into()).or_insert(self.all.len());
        if number == self.all.len() {
            let quoted: Box<[u8]> = format!("\"{name}\"").into_bytes().into();
            let pack = |bytes: &[u8]| bytes.iter().take(16).rev().fold(0, |all, byte| all << 8 | u128::from(*byte));
            let head = (pack(&quoted), pack(&vec![u8::MAX; quoted.len()]));
            self.all.push(Property { shape, bit: 0, next: Guess::default(), quoted, head });
        }
        &mut self.all[number]
    }

    /// The guessed property, if `json` begins with its name. That spares a search for the name's end, and a lookup.
    #[inline(always)]
    pub fn guessed(&self, guess: &Guess, json: &[u8]) -> Option<&Property> {
        let property @ Property { quoted, head: (head, mask), .. } = self.all.get(*guess.0.get()?)?;
        let is_there = match json.first_chunk() {
            Some(bytes) if quoted.len() <= bytes.len() => u128::from_le_bytes(*bytes) & mask == *head,
            _ => json.starts_with(quoted),
        };
        is_there.then_some(property)
    }

    /// `name` has no escape, so neither has any that is guessed.
    #[inline]
    pub fn find(&self, guess: &Guess, name: &[u8]) -> Option<&Property> {
        let number = *self.numbers.get(name)?;
        guess.0.get_or_init(|| number);
        self.all.get(number)
    }

    /// The bits of all that are required.
    pub fn required(&self) -> u64 {
        self.all.iter().fold(0, |bits, property| bits | property.bit)
    }
}
