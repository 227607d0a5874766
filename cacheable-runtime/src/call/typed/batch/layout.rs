//! A batch whose ids have one row each.

use std::hash::Hash;

use foldhash::HashSetExt;
use smallvec::SmallVec;

use super::rows::Rows;
use crate::call::context::Handle;
use crate::call::target::{Queries, Target};
use crate::call::typed::layout::{Answer, Answers, AreSame, Flaw, Layout};
use crate::engine::Query;
use crate::entry::Absence;
use crate::key::Key;
use crate::policy::Policy;
use crate::table::{HashMap, HashSet};

/// The rows of some ids, each with the position of its id.
type SortedRows<Row> = Vec<(usize, SmallVec<[Row; 1]>)>;

pub struct Batch<'a, R, C, Id, RowId, Row> {
    rows: Rows<'a, R, C, RowId, Row>,
    /// Distinct, in the order in which they were first asked for.
    ids: Vec<Id>,
    to_row_id: fn(&Id) -> RowId,
    /// The ids that a put's body returned although they are not among those, and so have no key.
    extra_ids: Vec<RowId>,
    /// A reader's rows for such ids. They come last in its result.
    extra_rows: Vec<(RowId, Row)>,
    /// By position, the rows after the first of each id whose rows differ.
    further_rows: HashMap<usize, SmallVec<[Row; 1]>>,
    /// Why nothing that the body returned may be stored.
    flaw: Option<Flaw>,
}

impl<'a, R, C, Id: Clone + Eq + Hash, RowId: Clone + Eq + Hash, Row>
    Batch<'a, R, C, Id, RowId, Row>
{
    pub fn new(to_row_id: fn(&Id) -> RowId, rows: Rows<'a, R, C, RowId, Row>, ids: &[Id]) -> Self {
        let mut seen = HashSet::with_capacity(ids.len());
        Self {
            rows,
            ids: ids.iter().filter(|id| seen.insert(*id)).cloned().collect(),
            to_row_id,
            extra_ids: Vec::new(),
            extra_rows: Vec::new(),
            further_rows: HashMap::default(),
            flaw: None,
        }
    }

    pub fn target(&self, cache: Handle, describe: impl Fn(&Id) -> (Key, Policy)) -> Target {
        let queries = self
            .ids
            .iter()
            .map(describe)
            .map(|(key, policy)| Query { key, policy });
        Target {
            cache,
            queries: Queries::Many(queries.collect()),
            is_sampled: None,
            has_transaction: false,
        }
    }

    /// The rows that a reader's body has returned for each of `asked`, and for any other id of the call.
    pub(super) fn sort_rows(&mut self, result: R, asked: &[usize]) -> Result<SortedRows<Row>, R> {
        let Some(collection) = (self.rows.kind.split)(result)? else {
            self.flaw = Some(Flaw::NoCollection);
            return Ok(Vec::new());
        };
        let places = HashMap::from_iter(asked.iter().map(|&at| self.row_id(at)).zip(0..));
        let mut sorted = Vec::from_iter(asked.iter().map(|&at| (at, SmallVec::new())));
        let mut unasked = Vec::new();
        for (id, row) in (self.rows.unpack)(collection) {
            match places.get(&id) {
                Some::<&usize>(&place) => sorted[place].1.push(row),
                None => unasked.push((id, row)),
            }
        }
        // If two ids convert to one, their rows cannot be told apart either.
        if !unasked.is_empty() || places.len() < asked.len() {
            self.flaw = Some(Flaw::UnaskedRow);
            sorted.extend(self.sort_unasked(unasked));
        }
        Ok(sorted)
    }

    /// The rows of an id that had a cached answer replace that, or the caller would get both.
    fn sort_unasked(&mut self, unasked: Vec<(RowId, Row)>) -> SortedRows<Row> {
        let positions = self.positions();
        let mut sorted = HashMap::<usize, SmallVec<_>>::default();
        for (id, row) in unasked {
            match positions.get(&id) {
                Some(&at) => sorted.entry(at).or_default().push(row),
                None => self.extra_rows.push((id, row)),
            }
        }
        sorted.into_iter().collect()
    }

    fn positions(&self) -> HashMap<RowId, usize> {
        self.ids.iter().map(self.to_row_id).zip(0..).collect()
    }

    pub(super) fn no_answers<T>(&self) -> Vec<Answer<T>> {
        self.ids.iter().map(|_| None).collect()
    }

    fn row_id(&self, at: usize) -> RowId {
        self.ids.get(at).map_or_else(
            || self.extra_ids[at - self.ids.len()].clone(),
            self.to_row_id,
        )
    }
}

impl<R, C, Id: Clone + Eq + Hash, RowId: Clone + Eq + Hash, Row> Layout<R, Row>
    for Batch<'_, R, C, Id, RowId, Row>
{
    type Argument = Vec<Id>;

    type AnswerList = Vec<Answer<Row>>;

    fn empty_answers(&self) -> Self::AnswerList {
        self.no_answers()
    }

    fn absence(&self) -> Absence {
        Absence::Outside
    }

    fn argument(&self, positions: &[usize]) -> Vec<Id> {
        positions.iter().map(|&at| self.ids[at].clone()).collect()
    }

    /// An id that the body leaves out is an absence. A row that it merely repeats counts once.
    fn split_loaded(
        &mut self,
        result: R,
        positions: &[usize],
        answers: &mut Self::AnswerList,
        are_same: AreSame<'_, Row>,
    ) -> Result<(), R> {
        for (at, mut rows) in self.sort_rows(result, positions)? {
            answers[at] = (!rows.is_empty()).then(|| rows.remove(0));
            if answers[at]
                .as_ref()
                .is_some_and(|first| !rows.iter().all(|row| are_same(first, row)))
            {
                self.further_rows.insert(at, rows);
            }
        }
        Ok(())
    }

    fn flaw(&self, at: usize) -> Option<Flaw> {
        let has_several_rows = self.further_rows.contains_key(&at);
        self.flaw.or(has_several_rows.then_some(Flaw::SeveralRows))
    }

    fn split_written(&mut self, result: R) -> Result<Answers<Row>, R> {
        let collection = (self.rows.kind.split)(result)?;
        self.flaw = collection.is_none().then_some(Flaw::NoCollection);
        let positions = self.positions();
        let answer = |(id, row)| {
            let position = positions.get(&id).copied().unwrap_or_else(|| {
                self.flaw = Some(Flaw::UnaskedRow);
                self.extra_ids.push(id);
                self.ids.len() + self.extra_ids.len() - 1
            });
            (position, Some(row))
        };
        let answers = collection
            .into_iter()
            .flat_map(&self.rows.unpack)
            .map(answer)
            .collect();
        Ok(answers)
    }

    fn join(&mut self, answers: impl Iterator<Item = (usize, Answer<Row>)>) -> R {
        let mut pairs = Vec::with_capacity(self.ids.len());
        for (at, answer) in answers {
            let further = self.further_rows.remove(&at).unwrap_or_default();
            pairs.extend(
                answer
                    .into_iter()
                    .chain(further)
                    .map(|row| (self.row_id(at), row)),
            );
        }
        pairs.append(&mut self.extra_rows);
        let is_none = self.flaw == Some(Flaw::NoCollection) && pairs.is_empty();
        self.rows
            .kind
            .join((!is_none).then(|| (self.rows.pack)(pairs)))
    }
}
