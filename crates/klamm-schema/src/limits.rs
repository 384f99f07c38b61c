//! What one payload may cost. In Rust, running out of stack or memory aborts the process, and would do so on every restart.

/// Levels of records, arrays and maps. A tree 100 deep takes 200, with an array of children at each level.
pub(crate) const MAX_DEPTH: u32 = 256;

/// Array items, map entries and record fields in all. Kafka's default largest record has a quarter as many bytes.
pub(crate) const MAX_ITEMS: usize = 4_000_000;

/// Bytes of strings and of collection elements, at their size in memory. It is twice the default fetch buffer.
pub(crate) const MAX_ALLOCATION: usize = 128 << 20;

/// PostgreSQL's longest numeric has 147,455 digits. Converting digits takes more than linear time.
pub(crate) const MAX_DIGITS: usize = 150_000;

/// A recursive type with very large fields can fill the stack above `MAX_DEPTH`. This is half of a tokio thread's.
const MAX_STACK: usize = 1 << 20;

/// Flat records never pay for a look at the stack.
const SHALLOW: u32 = 4;

/// The limit that a payload passed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exceeded {
    Depth,
    Stack,
    Items,
    Allocation,
    Digits,
    #[cfg(feature = "protobuf")]
    Nesting,
}

impl Exceeded {
    pub fn message(self) -> &'static str {
        match self {
            Self::Depth => "expected a depth of at most 256 records, arrays and maps, which is the limit",
            Self::Stack => "expected a depth that this type can reach in 1 MiB of stack, which is the limit",
            Self::Digits => "expected a decimal of at most 150,000 digits, which is the limit",
            #[cfg(feature = "protobuf")]
            Self::Nesting => "expected a depth of at most 100 nested messages, which is the limit",
            Self::Items => "expected at most 4,000,000 items and fields in all, which is the limit",
            Self::Allocation => "expected a value that takes at most 128 MiB of memory, which is the limit",
        }
    }
}

/// What is left for one payload.
#[derive(Clone, Copy)]
pub(crate) struct Allowance {
    depth: u32,
    items: usize,
    bytes: usize,
    stack_mark: usize,
}

impl Allowance {
    #[inline]
    pub fn new() -> Self {
        Self { depth: 0, items: MAX_ITEMS, bytes: MAX_ALLOCATION, stack_mark: 0 }
    }

    #[inline]
    pub fn descend(&mut self) -> Result<(), Exceeded> {
        self.depth += 1;
        if self.depth > SHALLOW { self.check_depth() } else { Ok(()) }
    }

    #[inline]
    pub fn ascend(&mut self) {
        self.depth -= 1;
    }

    #[inline(never)]
    fn check_depth(&mut self) -> Result<(), Exceeded> {
        let marker = 0u8;
        let here = std::ptr::from_ref(std::hint::black_box(&marker)).addr();
        if self.depth == SHALLOW + 1 {
            self.stack_mark = here;
        }
        match (self.depth > MAX_DEPTH, here.abs_diff(self.stack_mark) > MAX_STACK) {
            (true, _) => Err(Exceeded::Depth),
            (_, true) => Err(Exceeded::Stack),
            _ => Ok(()),
        }
    }

    #[inline]
    pub fn count(&mut self, items: usize) -> Result<(), Exceeded> {
        self.items = self.items.checked_sub(items).ok_or(Exceeded::Items)?;
        Ok(())
    }

    #[inline]
    pub fn allocate(&mut self, bytes: usize) -> Result<(), Exceeded> {
        self.bytes = self.bytes.checked_sub(bytes).ok_or(Exceeded::Allocation)?;
        Ok(())
    }
}
