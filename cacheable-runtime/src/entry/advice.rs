//! Says why a value is not stored, with the fixes that work for it. No message quotes a value.

use std::any::type_name;

use super::coder::Coder;
use super::fields::FieldPath;
use super::round_trip::{Encoding, Unfit};
use crate::policy::Codec;
use crate::walk::Halt;

const LOCAL: &str =
    "keep it in this process with `#[cacheable(local = \"only\")]`, which needs only `Clone`";
const LOSSY: &str = "accept the change with `lossy = true`";

/// A value that advice is sought for.
trait Subject {
    fn encode(&self, codec: Codec, is_lossy: bool) -> Result<Encoding, Unfit>;
    fn changed_field(&self, codec: Codec) -> Option<FieldPath>;
}

impl<T> Subject for (&Coder<T>, &T) {
    fn encode(&self, codec: Codec, is_lossy: bool) -> Result<Encoding, Unfit> {
        self.0.encode(self.1, codec, is_lossy, &mut None)
    }

    fn changed_field(&self, codec: Codec) -> Option<FieldPath> {
        self.0.changed_field(self.1, codec)
    }
}

impl<T> Coder<T> {
    /// Why `value` is unfit. This encodes it several times more.
    pub(crate) fn explain(&self, unfit: &Unfit, value: &T, codec: Codec) -> String {
        explain(type_name::<T>(), &(self, value), unfit, codec)
    }
}

fn explain(name: &str, value: &dyn Subject, unfit: &Unfit, codec: Codec) -> String {
    let carries = |other: &Codec| matches!(value.encode(*other, false), Ok(Encoding::Value(_)));
    let better = || {
        Codec::ALL
            .iter()
            .copied()
            .filter(|other| *other != codec)
            .find(carries)
    };
    let changed_part = || {
        value
            .changed_field(codec)
            .map_or_else(|| "it".to_owned(), |field| format!("its field `{field}`"))
    };
    let advice = match unfit {
        Unfit::Halted(halt @ Halt::TooDeep) => format!("{halt}; store it as a flat list, or {LOCAL}"),
        Unfit::Halted(halt) => format!("{halt}; cache a type that always serializes, or {LOCAL}"),
        Unfit::Panicked if value.encode(codec, true).is_ok() => {
            "comparing it with its stored copy panicked; mend its `PartialEq` or `Debug`, or skip that check with `lossy = true`".to_owned()
        }
        Unfit::Panicked => format!("its `Serialize` or `Deserialize` panicked; mend that, or {LOCAL}"),
        Unfit::Uncloned => "its `Clone` or `Debug` panicked".to_owned(),
        Unfit::Unreadable => unreadable(codec, better()),
        Unfit::Changed => changed(&changed_part(), better()),
        Unfit::Irreflexive => format!(
            "it is not equal to itself, as with a NaN, so nothing shows that its stored copy is whole; use `None` for a \
             missing number, {LOCAL}, or store it unchecked with `lossy = true`"
        ),
        Unfit::Incomparable => "it has no `PartialEq`, and no `Debug` text within the limits, so nothing shows that its \
                                stored copy is whole; derive `PartialEq`, or store it unchecked with `lossy = true`"
            .to_owned(),
        Unfit::HidesResult => "it may hold an `Err`, which is never kept; make the `Result` the outermost type that the \
                               function returns"
            .to_owned(),
    };
    format!("a `{name}` is returned but not cached: {advice}")
}

fn unreadable(codec: Codec, better: Option<Codec>) -> String {
    if let Some(better) = better {
        return format!(
            "{} cannot carry it; write `codec = {:?}`, or {LOCAL}",
            codec.name(),
            better.name()
        );
    }
    // Without the feature it could not be tried.
    let json = if cfg!(feature = "json") {
        ""
    } else {
        "; a `RawValue` needs `codec = \"json\"`, with the cargo feature `json`"
    };
    format!(
        "its `Deserialize` cannot read what its `Serialize` writes{json}; make their serde attributes agree and keep \
         128-bit numbers out of `flatten` and tagged enums, or {LOCAL}"
    )
}

fn changed(part: &str, better: Option<Codec>) -> String {
    let codec = better
        .map(|better| format!("write `codec = {:?}`, ", better.name()))
        .unwrap_or_default();
    format!(
        "{part} would come back changed, as does a field that serde skips, masks, converts or renames one way, a nested \
         `Option`, `Some` of a JSON null, or an untagged variant that looks like another; {codec}cache a plain enum or \
         struct that keeps it, {LOCAL}, or {LOSSY}"
    )
}
