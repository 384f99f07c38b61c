//! Warnings about a program's settings, which each decoder gives once for all its partitions.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

/// Warnings quote names from outside, and garbage can bring any number of those.
const MAX_WARNINGS: usize = 1000;

/// Clones share what has been said.
#[derive(Clone, Debug, Default)]
pub(crate) struct Notices(Arc<Mutex<BTreeSet<String>>>);

impl Notices {
    pub fn warn(&self, message: String) {
        let mut said = self.0.lock();
        if said.len() < MAX_WARNINGS && !said.contains(&message) {
            tracing::warn!("{message}");
            said.insert(message);
        }
    }

    /// Looks for a field that the struct wants and never gets, while one with nearly its name goes unread.
    pub fn compare_fields(&self, type_name: &str, wanted: &[&str], written: &[&str]) {
        let unread: Vec<_> = written.iter().filter(|name| !wanted.contains(name)).collect();
        for missing in wanted.iter().filter(|name| !written.contains(name)) {
            if let Some(similar) = unread.iter().find(|name| are_alike(missing, name)) {
                self.warn(format!(
                    "{type_name} has a field {missing:?} that the writer lacks, and nothing reads the writer's \
                     {similar:?}; if they are one field, rename it or give it that alias"
                ));
            }
        }
    }
}

/// The same but for letter case, separators and a slip or two of the hand.
fn are_alike(wanted: &str, written: &str) -> bool {
    let letters = |name: &str| name.replace(['_', '-'], "").to_lowercase();
    let slips = match wanted.len().max(written.len()) {
        ..3 => 0,
        3..7 => 1,
        _ => 2,
    };
    written.len() <= 2 * wanted.len() + 2 && strsim::osa_distance(&letters(wanted), &letters(written)) <= slips
}
