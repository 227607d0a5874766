/// One element for each key of a call. Most calls have one key, which takes no allocation.
pub(crate) type PerKey<T> = smallvec::SmallVec<[T; 1]>;
