//! Takes a returned collection apart into rows with their ids, and puts one together.

use crate::call::typed::returns::ReturnKind;
use crate::probe::Probe;

/// For a function that returns `R` around a collection `C`.
pub struct Rows<'a, R, C, RowId, Row> {
    pub(crate) kind: ReturnKind<R, C>,
    pub(crate) unpack: Unpack<'a, C, RowId, Row>,
    pub(crate) pack: fn(Vec<(RowId, Row)>) -> C,
}

type Unpack<'a, C, RowId, Row> = Box<dyn Fn(C) -> Vec<(RowId, Row)> + Send + 'a>;

#[diagnostic::on_unimplemented(
    message = "a batch cannot tell which id each element of `{Self}` belongs to",
    label = "expected a collection of `(id, value)` pairs, such as a `HashMap`",
    note = "for a list with one value for each id, say where the id is: `batch(id in ids, by = |value| value.id)`",
    note = "for any number of rows for each id: `batch(id in ids, group_by = |row| row.order_id)`"
)]
pub trait Pairs<Id, V>: IntoIterator<Item = (Id, V)> + FromIterator<(Id, V)> {}

#[diagnostic::do_not_recommend]
impl<Id, V, C: IntoIterator<Item = (Id, V)> + FromIterator<(Id, V)>> Pairs<Id, V> for C {}

pub fn pairs<'a, R, C: Pairs<RowId, Row>, RowId, Row>(
    kind: ReturnKind<R, C>,
) -> Rows<'a, R, C, RowId, Row> {
    Rows {
        kind,
        unpack: Box::new(|pairs| pairs.into_iter().collect()),
        pack: C::from_iter,
    }
}

pub fn rows_by<'a, R, C, RowId, Row>(
    kind: ReturnKind<R, C>,
    id_of: impl Fn(&Row) -> RowId + Send + 'a,
) -> Rows<'a, R, C, RowId, Row>
where
    C: IntoIterator<Item = Row> + FromIterator<Row>,
{
    Rows {
        kind,
        unpack: Box::new(move |rows| rows.into_iter().map(|row| (id_of(&row), row)).collect()),
        pack: |pairs| pairs.into_iter().map(|(_, row)| row).collect(),
    }
}

impl<R, C, RowId, Row> Rows<'_, R, C, RowId, Row> {
    /// To ask how one of `ids` becomes the id of a row.
    pub fn probe<Id>(&self, _ids: &[Id]) -> Probe<(Id, RowId)> {
        Probe::new()
    }
}
