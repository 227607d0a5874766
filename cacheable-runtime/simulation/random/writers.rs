//! The service's writers, as the attributes expand them.

use std::sync::Arc;
use std::time::Duration;

use super::database::{Failed, Row};
use super::promises::WriterId;
use super::run::Run;
use super::scenario::{Writer, up_to};
use super::service::{batch_of, row_key, tag, with_tags};
use crate::__private::{
    CannotHold, Eviction, ReturnKind, Rules, Single, Target, current, evict, put, put_by_result,
};
use crate::call::codegen::error_holding::CanHold;
use crate::simulation::executor::sleep;
use crate::{Cache, Policy, in_transaction, key, will_evict, will_evict_tag};

/// The most time between the return of a writer that is given a transaction, and the commit.
pub(super) const REST_OF_TRANSACTION: Duration = Duration::from_secs(4);

pub(super) const KEY_FROM_RESULT: &str = "row:<result.id>";

impl Run {
    pub(super) async fn write(
        self: &Arc<Self>,
        writer: Writer,
        ids: &[usize],
        id: WriterId,
    ) -> Result<(), Failed> {
        let begin_body = async || {
            self.freshness.lock().body_began(id);
            Ok(Vec::new())
        };
        let update = async || {
            begin_body().await?;
            self.update(ids, id).await
        };
        let kind = ReturnKind::fallible;
        let eviction = || Eviction::new(current(), kind());
        let of_keys = || eviction().keys(ids.iter().copied().map(row_key));
        let policy = |id| self.tagged(Policy::ttl(self.scenario.ttl), id);
        let rules = || {
            with_tags(
                Rules::new(Single::new(ReturnKind::fallible())),
                self.result_tags(),
            )
        };
        let first = |rows: Result<Vec<Row>, Failed>| Ok::<_, Failed>(rows?.remove(0));
        match writer {
            Writer::Evict => drop(evict(Some(of_keys()), kind(), CanHold, update).await?),
            Writer::EvictBatch => drop(evict(Some(of_keys()), kind(), CannotHold, update).await?),
            Writer::EvictTag => drop(
                evict(
                    Some(eviction().tags([tag(ids[0])])),
                    kind(),
                    CanHold,
                    update,
                )
                .await?,
            ),
            Writer::EvictAllOfRow => {
                let id = ids[0];
                let keys = [row_key(id), key!("page:1:<id>"), key!("view:<id>")];
                let of_all = eviction().keys(keys).tags([tag(id)]);
                evict(Some(of_all), kind(), CanHold, update).await?;
            }
            // The evicting function returns before the row changes, as it does before a `COMMIT`.
            Writer::Transaction => {
                in_transaction(async {
                    evict(Some(of_keys()), kind(), CanHold, begin_body).await?;
                    self.update(ids, id).await
                })
                .await?;
            }
            Writer::GivenTransaction => {
                evict(
                    Some(of_keys().with_transaction(true)),
                    kind(),
                    CanHold,
                    begin_body,
                )
                .await?;
                self.freshness.lock().writer_ended(id);
                sleep(up_to(REST_OF_TRANSACTION)).await;
                self.update(ids, id).await?;
            }
            Writer::WillEvict | Writer::WillEvictTag => {
                let body = async || {
                    match writer {
                        Writer::WillEvict => will_evict(row_key(ids[0])).await,
                        _ => will_evict_tag(tag(ids[0])).await,
                    }
                    update().await
                };
                evict(Some(eviction()), kind(), CanHold, body).await?;
            }
            Writer::Put => {
                let target = Target::new(current(), row_key(ids[0]), policy(ids[0]));
                put(target, true, rules(), CanHold, async || {
                    first(update().await)
                })
                .await?;
            }
            Writer::PutBatch => {
                let batch = batch_of(ids);
                let target = batch.target(current(), |&id| (row_key(id), policy(id)));
                put(
                    target,
                    true,
                    with_tags(Rules::new(batch), self.result_tags()),
                    CannotHold,
                    update,
                )
                .await?;
            }
            Writer::PutByResult => {
                let target = (current(), policy(ids[0]), false);
                let body = async || first(self.update(ids, id).await);
                put_by_result(
                    target,
                    true,
                    rules(),
                    (KEY_FROM_RESULT, |row: &Row| row_key(row.id)),
                    CanHold,
                    body,
                )
                .await?;
            }
            Writer::WarmUp => {
                let row = first(self.select(ids).await)?;
                Cache::current()
                    .put(row_key(row.id), &row, policy(row.id))
                    .await;
            }
            Writer::Clear => {
                self.update(ids, id).await?;
                Cache::current().clear().await.map_err(|_| Failed)?;
            }
        }
        Ok(())
    }
}
