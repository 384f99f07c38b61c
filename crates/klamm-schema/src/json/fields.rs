//! Compares the fields of the program's structs with those of the JSON that they are read from.

use std::cell::RefCell;

use crate::notices::Notices;

/// Every payload up to this many is looked at, and then one in this many.
const SAMPLE: u32 = 256;

/// Picks the payloads to look at. JSON has no one moment at which all its fields are known.
#[derive(Clone, Default)]
pub(super) struct Sampler {
    notices: Notices,
    seen: u32,
}

impl Sampler {
    #[inline]
    pub fn next(&mut self) -> Option<&Notices> {
        self.seen = self.seen.wrapping_add(1);
        (self.seen < SAMPLE || self.seen.is_multiple_of(SAMPLE)).then_some(&self.notices)
    }
}

/// The names met so far by each struct that is being read, the innermost last.
pub(super) struct Fields {
    notices: Notices,
    met: RefCell<Vec<Vec<String>>>,
}

impl Fields {
    pub fn new(notices: &Notices) -> Self {
        Self { notices: notices.clone(), met: RefCell::default() }
    }

    pub fn open(&self) {
        self.met.borrow_mut().push(Vec::new());
    }

    pub fn meet(&self, name: &str) {
        if let Some(names) = self.met.borrow_mut().last_mut() {
            names.push(name.to_owned());
        }
    }

    pub fn close(&self, type_name: &str, wanted: &[&str], is_whole: bool) {
        if let Some(names) = self.met.borrow_mut().pop().filter(|_| is_whole) {
            self.notices.compare_fields(type_name, wanted, &names.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }
}
