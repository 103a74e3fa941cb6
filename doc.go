// Package guard ties a resource to a reentrant lock in Redis.
//
//	client, err := guard.Open("redis://localhost:6379")
//	if err != nil {
//		return err
//	}
//	defer client.Close()
//
//	stock := guard.New(client, "stock:42", warehouse)
//	err = stock.WithLock(ctx, func(w *Warehouse) error { return w.Reserve(3) })
//
// WithLock waits its turn, renews the lease while the callback runs, and
// releases however the callback ends. [Guard] admits one holder, [Semaphore] up
// to a limit, and [RWGuard] one writer or any number of readers. [Mutex] and
// [RWMutex] are for holds that no closure fits, and [Client.WithLocks] and
// [Client.LockAll] for several at once. [Flight] runs a job once for all who
// ask, and [Election] chooses a leader.
//
// A lock is shared by every process, but a Guard's resource is an ordinary value
// in its own. Only a [Value] keeps its resource in Redis, where all can see it.
//
// [Open] takes the URL of one server, Sentinel or Cluster, or those of a quorum of
// independent servers. [NewClient] and [NewQuorumClient] take go-redis clients
// instead. [Client.Status] describes the servers, and says why locks have paused.
//
// The New functions do no I/O and cannot fail: a bad argument is [ErrInvalid] on use.
// Everything is safe for concurrent use. Make one [Client] per process; the
// other types are cheap to make per request.
//
// # Who is the owner
//
// The first rule that fits a call applies:
//
//  1. A call inside a callback, on the same goroutine and Client, re-enters
//     that callback's lock, whatever context or Guard value it uses.
//  2. A call with a context from [Share] re-enters the lender's lock.
//  3. Calls under [WithOwner] with the same id are one owner, in any process.
//  4. Everyone else waits, as with a sync.Mutex. Being handed a hold's context
//     lets no goroutine in.
//
// A re-entry skips the queue, shares the owner's token and takes no further
// permits. The lock stays the owner's until its last hold ends. Writing inside
// a read, or asking for more permits than are held, is [ErrDeadlock].
//
// # Losing a lock
//
// A lock is a lease: it expires unless it is renewed. A holder that cannot renew
// it has its context cancelled, with cause [ErrLost], before Redis lets anyone
// else in. Long work should therefore use WithLockContext and watch that context.
// Nothing can stop a process that is frozen past its lease, so pass the [Token]
// to outside stores that can reject a stale one.
package guard
