//! The format's two closed vocabularies.

use std::fmt;

macro_rules! words {
    ($(#[$doc:meta])* $type:ident { $($(#[$variant_doc:meta])* $variant:ident = $word:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $type {
            /// Every one that this release knows, in order.
            #[doc(hidden)]
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The word that stands for it in headers, metrics and output.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word,)*
                }
            }

            /// The one that `word` stands for.
            #[doc(hidden)]
            pub fn from_word(word: impl AsRef<[u8]>) -> Option<Self> {
                Self::ALL.iter().copied().find(|known| known.as_str().as_bytes() == word.as_ref())
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }
    };
}

words! {
    /// Why a record became a dead letter.
    Reason {
        /// Its bytes are invalid for their format or schema.
        Undecodable = "undecodable",
        /// The registry has no schema with its id.
        UnknownSchema = "unknown-schema",
        /// Its bytes are valid, but the pipeline's type cannot hold them.
        Incompatible = "incompatible",
        /// Decoding it would pass a limit on size or depth.
        Limit = "limit",
        /// A validation or the handler refused it.
        Rejected = "rejected",
        /// It used up its attempts.
        Exhausted = "exhausted",
        /// User code panicked on it.
        Panic = "panic",
        /// The process kept dying on it.
        Crash = "crash",
        /// An operator skipped it.
        Operator = "operator",
        /// Its window had closed.
        Late = "late",
    }
}

words! {
    /// What an entry of the ledger, or of a parked topic, says.
    Action {
        /// A copy of a dead letter, to be processed again.
        Redrive = "redrive",
        /// A copy succeeded.
        Done = "done",
        /// An operator closed a dead letter.
        Discard = "discard",
        /// A dead letter was copied to some other topic.
        Sent = "sent",
        /// An operator asks the pipeline to dead-letter the record that it is held on.
        Skip = "skip",
        /// A copy that waits until it is due.
        Park = "park",
        /// A copy that waits for its key.
        Defer = "defer",
    }
}
