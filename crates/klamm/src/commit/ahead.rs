//! The records that have settled past a commit's offset, as in `ahead=9,0,4`. No I/O.
//!
//! Under `ordered_by_key`, a store holds the changes of records that have overtaken others. Its commit says which, so
//! that the next reader passes over them.

use std::collections::BTreeSet;

/// With more unsettled records than this, the word could outgrow a commit's metadata.
pub(crate) const MAX_UNSETTLED: usize = 512;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Ahead {
    /// The offset after the last record that has settled.
    end: i64,
    /// The records that have been read and have not.
    unsettled: BTreeSet<i64>,
}

impl Ahead {
    /// From the value of the word in a commit at `offset`: the distance to `end`, and then from each unsettled record's
    /// predecessor to it.
    pub fn parse(offset: i64, text: &str) -> Option<Self> {
        let mut numbers = text.split(',').map(|number| number.parse::<i64>().ok());
        let mut ahead = Self { end: offset.checked_add(numbers.next()??)?, unsettled: BTreeSet::new() };
        let mut last = offset;
        for distance in numbers {
            last = last.checked_add(distance?)?;
            ahead.unsettled.insert(last);
        }
        Some(ahead)
    }

    /// That value, for a commit at `offset`, unless nothing has settled past it.
    pub fn text(&self, offset: i64) -> Option<String> {
        (self.end > offset).then(|| {
            let mut last = offset;
            let distances =
                self.unsettled.range(offset..self.end).map(|next| next - std::mem::replace(&mut last, *next));
            distances.fold((self.end - offset).to_string(), |text, distance| text + "," + &distance.to_string())
        })
    }

    pub fn end(&self) -> i64 {
        self.end
    }

    pub fn has_settled(&self, offset: i64) -> bool {
        offset < self.end && !self.unsettled.contains(&offset)
    }

    /// Records are read in order, and some of them again.
    pub fn read(&mut self, offset: i64) {
        self.unsettled.extend((offset >= self.end).then_some(offset));
    }

    pub fn settle(&mut self, offset: i64) {
        self.unsettled.remove(&offset);
        self.end = self.end.max(offset + 1);
    }

    /// No commit before `offset` will be asked for.
    pub fn forget_before(&mut self, offset: i64) {
        self.unsettled = self.unsettled.split_off(&offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_never_changes() {
        let mut ahead = Ahead::default();
        [10, 11, 14, 18, 19].into_iter().for_each(|offset| ahead.read(offset));
        assert_eq!(ahead.text(10), None);
        [11, 18].into_iter().for_each(|offset| ahead.settle(offset));
        assert_eq!(ahead.text(10).unwrap(), "9,0,4");

        let next = Ahead::parse(10, "9,0,4").unwrap();
        assert_eq!([10, 11, 14, 18, 19].map(|offset| next.has_settled(offset)), [false, true, false, true, false]);
        assert_eq!([14, 15, 19].map(|offset| next.text(offset)), [Some("5,0".into()), Some("4".into()), None]);
        assert_eq!(Ahead::parse(i64::MAX, "9"), None);
    }
}
