//! Merges the questions that many partitions ask at once, so that their round trips do not grow with their number.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::env::Env;
use crate::error::{Error, ErrorKind, Result};

type Asker<Q, A> = (Q, oneshot::Sender<Result<A>>);
type Queues<K, Q, A> = BTreeMap<K, mpsc::UnboundedSender<Asker<Q, A>>>;

/// One request at a time is out for each key. Whoever asks meanwhile shares the next, so no answer is older than its question.
pub(crate) struct Rounds<K, Q, A>(Arc<Mutex<Queues<K, Q, A>>>);

impl<K, Q, A> Default for Rounds<K, Q, A> {
    fn default() -> Self {
        Self(Arc::default())
    }
}

impl<K, Q, A> Rounds<K, Q, A>
where
    K: Ord + Clone + Send + 'static,
    Q: Send + 'static,
    A: Clone + Send + 'static,
{
    /// `request` answers a round's questions together. It may serve later askers too, so all must pass the same.
    pub async fn ask<F>(
        &self,
        env: &Env,
        key: K,
        question: Q,
        request: impl Fn(K, Vec<Q>) -> F + Send + 'static,
    ) -> Result<A>
    where
        F: Future<Output = Result<A>> + Send + 'static,
    {
        let (waiter, answer) = oneshot::channel();
        {
            let mut queues = self.0.lock();
            if queues.get(&key).is_none_or(mpsc::UnboundedSender::is_closed) {
                let (queue, askers) = mpsc::unbounded_channel();
                queues.insert(key.clone(), queue);
                env.spawn_io(Self(self.0.clone()).serve(key.clone(), askers, request));
            }
            let _ = queues[&key].send((question, waiter));
        }
        answer.await.unwrap_or_else(|_| Err(Error::new(ErrorKind::Closed, "the client has stopped")))
    }

    /// Ends when nobody waits.
    async fn serve<F>(self, key: K, mut askers: mpsc::UnboundedReceiver<Asker<Q, A>>, request: impl Fn(K, Vec<Q>) -> F)
    where
        F: Future<Output = Result<A>>,
    {
        loop {
            let (questions, mut waiters): (Vec<_>, Vec<_>) = {
                let mut queues = self.0.lock();
                if askers.is_empty() {
                    queues.remove(&key);
                    return;
                }
                std::iter::from_fn(|| askers.try_recv().ok()).unzip()
            };
            let answer = tokio::select! {
                biased;
                _ = join_all(waiters.iter_mut().map(oneshot::Sender::closed)) => continue,
                answer = request(key.clone(), questions) => answer,
            };
            waiters.into_iter().for_each(|waiter| _ = waiter.send(answer.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;
    use std::time::Duration;

    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const FAILS: u32 = 98;
    const HANGS: u32 = 99;

    type Echo = Rounds<char, u32, Vec<u32>>;

    /// Asks after `ms`. A second after its round has left, it gets all the questions of that round.
    async fn ask(rounds: &Echo, ms: u64, key: char, question: u32) -> Option<Vec<u32>> {
        let env = Env::simulated(1, Arc::new(|_, _| Box::pin(pending())), Arc::new(|_| Box::pin(pending())));
        let echo = |_, questions: Vec<u32>| async move {
            if questions.contains(&HANGS) {
                pending().await
            } else {
                sleep(SECOND).await
            }
            if questions.contains(&FAILS) { Err(Error::new(ErrorKind::Network, "cut")) } else { Ok(questions) }
        };
        sleep(Duration::from_millis(ms)).await;
        rounds.ask(&env, key, question, echo).await.ok()
    }

    #[tokio::test(start_paused = true)]
    async fn those_who_ask_while_a_request_is_out_share_the_next_one_for_their_key() {
        let rounds = Echo::default();
        let askers = [(0, 'a', 1), (10, 'a', 2), (20, 'b', 3), (30, 'a', 4), (1_500, 'a', 5), (9_000, 'a', 6)];
        let answers = join_all(askers.map(|(ms, key, question)| ask(&rounds, ms, key, question))).await;
        assert_eq!(answers, [vec![1], vec![2, 4], vec![3], vec![2, 4], vec![5], vec![6]].map(Some));
        assert!(rounds.0.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_is_told_to_its_own_round_alone() {
        let rounds = Echo::default();
        let askers = [(0, 1), (10, FAILS), (20, 2), (1_500, 3)];
        let answers = join_all(askers.map(|(ms, question)| ask(&rounds, ms, 'a', question))).await;
        assert_eq!(answers, [Some(vec![1]), None, None, Some(vec![3])]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_is_given_up_when_the_last_of_its_askers_is_gone_and_no_sooner() {
        let rounds = Echo::default();
        let began = Instant::now();
        let (_, _, stays) = tokio::join!(
            timeout(SECOND * 5, ask(&rounds, 0, 'a', HANGS)),
            timeout(SECOND * 11 / 2, ask(&rounds, 10, 'a', 1)),
            ask(&rounds, 20, 'a', 2)
        );
        assert_eq!((stays, began.elapsed().as_secs()), (Some(vec![1, 2]), 6));
    }
}
