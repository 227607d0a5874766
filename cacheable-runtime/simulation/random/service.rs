//! The cached functions.
//!
//! An attribute's options are fixed when it is compiled, and these are drawn. So this makes the calls that
//! the attributes expand to.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::body::Body;
use super::database::{Failed, Row};
use super::promises::Entry;
use super::run::Run;
use super::scenario::{Reader, Shape, Storage, Tags};
use crate::__private::{
    Batch, CannotHold, Question, ReturnKind, Rules, Single, Target, Traits, current, local_only,
    origin, read, rows_by, spawn,
};
use crate::simulation::executor::Thread;
use crate::{Cache, Key, Policy, key};

/// What a page, a view or a batch gives.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Answer {
    pub(super) rows: Vec<Row>,
    pub(super) tenant: Option<u64>,
}

/// One call of a cached function.
#[derive(Clone)]
pub(super) struct Read {
    pub(super) run: Arc<Run>,
    pub(super) process: usize,
    pub(super) reader: Reader,
    pub(super) tenant: u64,
    pub(super) is_refresh: bool,
    pub(super) is_nested: bool,
}

impl Read {
    /// The first id names the page or the view.
    pub(super) async fn call(self, ids: Vec<usize>) -> Result<Answer, Failed> {
        let rows = match self.reader.shape {
            Shape::Row => vec![self.row(ids[0]).await?],
            Shape::Batch => self.batch(ids).await?,
            Shape::Page(level) => return self.page(level, [ids[0], ids[1]]).await,
            Shape::Tasks(level) => vec![self.in_tasks(level, ids[0]).await?],
            Shape::View => return self.view(ids[0]).await,
        };
        Ok(Answer { rows, tenant: None })
    }

    async fn row(self, id: usize) -> Result<Row, Failed> {
        let policy = self.run.tagged(self.policy(), id);
        let body = self
            .clone()
            .select(vec![id])
            .map(|rows| Ok(rows?.remove(0)));
        self.cached(row_key(id), policy, self.run.result_tags(), body)
            .await
    }

    async fn batch(self, ids: Vec<usize>) -> Result<Vec<Row>, Failed> {
        let batch = batch_of(&ids);
        let target = batch.target(current(), |&id| {
            (row_key(id), self.run.tagged(self.policy(), id))
        });
        let rules = match self.reader.storage {
            Storage::Redis => Rules::new(batch),
            Storage::RedisAndLocal => Rules::local(batch),
            Storage::LocalOnly => Rules::local_only(batch),
        };
        read(
            Some(target),
            with_tags(rules, self.run.result_tags()),
            CannotHold,
            |ids| self.select(ids),
        )
        .await
    }

    fn page(
        self,
        level: u32,
        ids @ [id, next]: [usize; 2],
    ) -> BoxFuture<'static, Result<Answer, Failed>> {
        let outer = self.clone();
        let part = self.part();
        let body = async move {
            let load = Body::begin(&outer, vec![Entry::Page(level, ids)]);
            let answer = if level > 1 {
                part.page(level - 1, ids).await?
            } else {
                let (own, next) = try_join(part.clone().row(id), part.batch(vec![next])).await?;
                let rows = [vec![own], next].concat();
                Answer { rows, tenant: None }
            };
            load.succeed();
            Ok(answer)
        };
        let policy = self.policy_of_outer();
        async move {
            self.cached(key!("page:<level>:<id>"), policy, None, body)
                .await
        }
        .boxed()
    }

    async fn view(self, id: usize) -> Result<Answer, Failed> {
        static TENANT: Question = Question::of_value("tenant", "tenant");
        let mut policy = self.policy_of_outer();
        origin(&mut policy).field(&TENANT, &self.tenant, Some(|tenant| *tenant));
        let tenant = Some(self.tenant);
        let body = self.part().row(id).map(move |row| {
            Ok(Answer {
                rows: vec![row?],
                tenant,
            })
        });
        self.cached(key!("view:<id>"), policy, None, body).await
    }

    fn in_tasks(self, level: u32, id: usize) -> BoxFuture<'static, Result<Row, Failed>> {
        if level == 0 {
            return self.row(id).boxed();
        }
        let inner = Self {
            is_refresh: false,
            ..self.clone()
        };
        let body = async move {
            let (task, row) = Cache::current()
                .scope(inner.in_tasks(level - 1, id))
                .remote_handle();
            Thread::current().spawn(task);
            row.await
        };
        let policy = self
            .reader
            .max_loads
            .into_iter()
            .fold(Policy::ttl(Duration::ZERO), Policy::max_loads);
        let stored_nowhere = Self {
            reader: Reader {
                storage: Storage::Redis,
                ..self.reader
            },
            ..self
        };
        async move {
            stored_nowhere
                .cached(key!("tasks:<level>:<id>"), policy, None, body)
                .await
        }
        .boxed()
    }

    async fn select(self, ids: Vec<usize>) -> Result<Vec<Row>, Failed> {
        let load = Body::begin(&self, ids.iter().copied().map(Entry::Row).collect());
        let rows = self.run.select(&ids).await?;
        load.succeed();
        Ok(rows)
    }

    /// The call that its body makes.
    fn part(&self) -> Self {
        Self {
            reader: Reader {
                storage: self.reader.storage_of_parts,
                ..self.reader
            },
            is_refresh: false,
            is_nested: true,
            ..self.clone()
        }
    }

    fn policy_of_outer(&self) -> Policy {
        match self.reader.insists_on_parts {
            true => self.policy().track(true),
            false => self.policy(),
        }
    }

    fn policy(&self) -> Policy {
        let reader = self.reader;
        let mut policy = Policy::ttl(self.run.scenario.ttl)
            .lock(reader.lock)
            .stale(reader.stale)
            .refresh(self.is_refresh);
        policy = reader.wait.into_iter().fold(policy, Policy::wait);
        policy = reader.max_loads.into_iter().fold(policy, Policy::max_loads);
        match reader.storage {
            Storage::Redis => policy,
            Storage::RedisAndLocal => policy.local(Duration::MAX),
            Storage::LocalOnly => local_only(policy),
        }
    }

    async fn cached<T>(
        &self,
        key: Key,
        policy: Policy,
        tags: ResultTags<T>,
        body: impl Future<Output = Result<T, Failed>> + Send + 'static,
    ) -> Result<T, Failed>
    where
        T: Clone + PartialEq + Serialize + DeserializeOwned + Send + Sync + 'static,
    {
        let mut target = Some(Target::new(current(), key, policy));
        let layout = Single::new(ReturnKind::fallible());
        let rules = match self.reader.storage {
            Storage::Redis => Rules::new(layout),
            Storage::RedisAndLocal => Rules::local(layout),
            Storage::LocalOnly => Rules::local_only(layout),
        };
        let rules = with_tags(rules, tags);
        if self.reader.storage != Storage::Redis
            && let Some(hit) = rules.local_hit(&mut target)
        {
            return hit;
        }
        match self.reader.spawn {
            true => spawn(target, rules, |()| body).await,
            false => read(target, rules, CannotHold, |()| body).await,
        }
    }
}

type ResultTags<T> = Option<fn(&T) -> Vec<Key>>;

impl Run {
    pub(super) fn tagged(&self, policy: Policy, id: usize) -> Policy {
        match self.scenario.tags {
            Tags::FromId => policy.tag(tag(id)),
            Tags::None | Tags::FromResult => policy,
        }
    }

    pub(super) fn result_tags(&self) -> ResultTags<Row> {
        (self.scenario.tags == Tags::FromResult).then_some(|row| vec![tag(row.id)])
    }
}

/// Also compares by equality, as the attributes do.
pub(super) fn with_tags<R: 'static, T: PartialEq + 'static, L>(
    rules: Rules<'static, R, T, L>,
    tags: ResultTags<T>,
) -> Rules<'static, R, T, L> {
    tags.into_iter()
        .fold(rules.traits(Traits::by_equality), Rules::tags)
}

pub(super) fn batch_of(
    ids: &[usize],
) -> Batch<'static, Result<Vec<Row>, Failed>, Vec<Row>, usize, usize, Row> {
    Batch::new(
        usize::clone,
        rows_by(ReturnKind::fallible(), |row: &Row| row.id),
        ids,
    )
}

pub(super) fn row_key(id: usize) -> Key {
    key!("row:<id>")
}

pub(super) const ROWS_PER_TAG: usize = 3;

pub(super) fn tag(id: usize) -> Key {
    let group = id / ROWS_PER_TAG;
    key!("group:<group>")
}
