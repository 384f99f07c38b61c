//! Where a reading is: in the payload, and in its plan.

use crate::avro::error::Result;
use crate::avro::plan::Node;
use crate::avro::reader::Reader;

/// One value that is about to be read.
pub(super) struct De<'r, 'a> {
    pub(super) reader: &'r mut Reader<'a>,
    pub(super) node: &'a Node,
}

impl De<'_, '_> {
    /// Reads a union's index, which leaves the branch to be read.
    #[inline(always)]
    pub(super) fn choose(mut self) -> Result<Self> {
        if let Node::Union(branches) = self.node {
            self.node = self.reader.branch(branches)?;
        }
        Ok(self)
    }

    /// As `choose`, for a caller that does not mind which branch it was.
    #[inline]
    pub(super) fn settle(self) -> Result<Self> {
        self.choose().map(|Self { reader, node }| Self { reader, node: node.plain() })
    }
}
