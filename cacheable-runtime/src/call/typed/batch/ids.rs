//! How an id that is asked for relates to the id of a returned row.
//!
//! The same type is tried first, which also settles a row's id that is still open, as in `row.id.into()`.

use crate::probe::Probe;

pub trait SameId<Id> {
    fn to_row_id(&self) -> fn(&Id) -> Id
    where
        Id: Clone,
    {
        Id::clone
    }
}

pub trait BorrowedId<Id, RowId> {
    fn to_row_id(&self) -> fn(&Id) -> RowId;
}

pub trait OtherId<Id, RowId> {
    fn to_row_id(&self) -> fn(&Id) -> RowId
    where
        Id: IntoRowId<RowId>,
    {
        |id| id.clone().into()
    }
}

#[diagnostic::on_unimplemented(
    message = "the batch is given ids of type `{Self}`, which do not convert to the `{RowId}` of its rows",
    label = "needs `Clone` and `Into<{RowId}>`",
    note = "return ids of the type that is given, or convert them with `by = |row| …`"
)]
pub trait IntoRowId<RowId>: Clone + Into<RowId> {}

#[diagnostic::do_not_recommend]
impl<Id: Clone + Into<RowId>, RowId> IntoRowId<RowId> for Id {}

impl<Id> SameId<Id> for &&Probe<(Id, Id)> {}

impl<'a, Id: ToOwned<Owned = RowId> + ?Sized, RowId> BorrowedId<&'a Id, RowId>
    for &Probe<(&'a Id, RowId)>
{
    fn to_row_id(&self) -> fn(&&'a Id) -> RowId {
        |id| (**id).to_owned()
    }
}

impl<Id, RowId> OtherId<Id, RowId> for Probe<(Id, RowId)> {}
