//! `group_by`: a batch in which each id's value is its list of rows.

use std::hash::Hash;

use super::layout::Batch;
use crate::call::typed::layout::{Answer, Answers, AreSame, Flaw, Layout};
use crate::entry::Absence;
use crate::table::HashMap;

pub struct Grouped<B> {
    batch: B,
    /// For a put, whose caller gets the rows in the body's order: the position of each row's id.
    order: Option<Vec<usize>>,
}

impl<B> Grouped<B> {
    pub fn new(batch: B) -> Self {
        Self { batch, order: None }
    }
}

impl<R, C, Id, RowId, Row> Layout<R, Vec<Row>> for Grouped<Batch<'_, R, C, Id, RowId, Row>>
where
    Id: Clone + Eq + Hash,
    RowId: Clone + Eq + Hash,
{
    type Argument = Vec<Id>;

    type AnswerList = Vec<Answer<Vec<Row>>>;

    fn empty_answers(&self) -> Self::AnswerList {
        self.batch.no_answers()
    }

    fn absence(&self) -> Absence {
        self.batch.absence()
    }

    fn argument(&self, positions: &[usize]) -> Vec<Id> {
        self.batch.argument(positions)
    }

    fn split_loaded(
        &mut self,
        result: R,
        positions: &[usize],
        answers: &mut Self::AnswerList,
        _: AreSame<'_, Vec<Row>>,
    ) -> Result<(), R> {
        for (at, rows) in self.batch.sort_rows(result, positions)? {
            answers[at] = Some(rows.into_vec());
        }
        Ok(())
    }

    fn flaw(&self, at: usize) -> Option<Flaw> {
        self.batch.flaw(at)
    }

    fn split_written(&mut self, result: R) -> Result<Answers<Vec<Row>>, R> {
        let mut groups = HashMap::<usize, Vec<Row>>::default();
        let mut order = Vec::new();
        for (at, row) in self.batch.split_written(result)? {
            groups.entry(at).or_default().extend(row);
            order.push(at);
        }
        self.order = Some(order);
        Ok(groups
            .into_iter()
            .map(|(at, rows)| (at, Some(rows)))
            .collect())
    }

    fn join(&mut self, answers: impl Iterator<Item = (usize, Answer<Vec<Row>>)>) -> R {
        let groups = answers.map(|(at, rows)| (at, rows.unwrap_or_default().into_iter()));
        let Some(order) = self.order.take() else {
            return self
                .batch
                .join(groups.flat_map(|(at, rows)| rows.map(move |row| (at, Some(row)))));
        };
        let mut groups = HashMap::from_iter(groups);
        self.batch.join(
            order
                .into_iter()
                .map(|at| (at, groups.get_mut(&at).and_then(Iterator::next))),
        )
    }
}
