"""Every name that llamarelay uses in Redis. Each key has a time to live, but for those of named API keys.

The Lua scripts get these as variables of the same names. No client chooses any part of a key: ids are
random, tenants and affinities are digests, and a model's name is used only once it is known.
"""

from arq.constants import job_key_prefix, retry_key_prefix

from shared.protocol.job import Priority

_V1 = "llamarelay:1:"

JOB = job_key_prefix  # + job id: the job, in arq's envelope
METER = _V1 + "meter:"  # + job id: hash of what its tokens cost and what is paid, if its key has a limit
TRIES = retry_key_prefix  # + job id: how many workers have started it and not handed it back
STATE = _V1 + "state:"  # + job id: hash of its place and its lease, while it is unfinished
LOG = _V1 + "log:"  # + job id: stream of its entries
EVENTS = _V1 + "events:"  # + job id: channel for the same entries

QUEUE = _V1 + "queue:"  # + model: waiting job ids by turn
SHARE = _V1 + "share:"  # + tenant:model: that tenant's part of the queue
RUNNING = _V1 + "running:"  # + model: claimed job ids by the end of their lease
DOORBELL = _V1 + "doorbell:"  # + model: channel that wakes its workers
BULK = "\0bulk"  # After a model in the four above, for the lines of batches. No model's name has a NUL.
AFFINITY = _V1 + "affinity:"  # + digest of a conversation: the worker that has it cached
DETACHED = _V1 + "detached"  # job id:tenant of the jobs that have no pod, by when one should look at them

RESPONSE = _V1 + "response:"  # + tenant:job id: hash of a stored response and its input
STORED = _V1 + "stored:"  # + tenant: the job ids of its responses, by when they expire
STORED_BYTES = _V1 + "stored-bytes:"  # + tenant: hash of their sizes, and the total

PICTURE = _V1 + "picture:"  # + tenant:digest: hash of a picture's file and size
PICTURES = _V1 + "pictures:"  # + tenant: the digests of its pictures, by their last use
PICTURE_BYTES = _V1 + "picture-bytes:"  # + tenant: hash of their sizes, and the total

ITEM = _V1 + "item:"  # + tenant:id: hash of a file or a batch: its record, and its content in chunks
ITEMS = _V1 + "items:"  # + tenant: the ids of its items, which sort by age
ITEM_ENDS = _V1 + "item-ends"  # tenant:id of all items, by when they go
ITEM_BYTES = _V1 + "item-bytes"  # hash of their sizes, and the total
OWN_BYTES = _V1 + "own-bytes:"  # + tenant: the same for its items alone
BATCHES = _V1 + "batches"  # tenant:id of the unfinished batches, by when a pod should take their next step
LINES = _V1 + "lines:"  # + tenant:id: hash of a batch's lines that are jobs now, by job id

MODELS = _V1 + "models"  # model names by when they are forgotten
MODEL = _V1 + "model:"  # + model: hash of what its workers say about it
CONTEXTS = _V1 + "contexts:"  # + model: its workers' context sizes, by when they are forgotten
CATALOG = _V1 + "catalog"  # channel that tells pods of a change in the models' offers
LOADER = _V1 + "loader:"  # + model: the library that is loading it
ORDERS = _V1 + "orders"  # channel on which pods tell libraries to pull or delete a model
PROGRESS = _V1 + "progress:"  # + order id: channel for their answers
WORKERS = _V1 + "workers:"  # + model: worker ids by when they count as dead
WORKER = _V1 + "worker:"  # + worker id: hash of its load
PRESENCE = _V1 + "presence:"  # + worker or pod id: channel to which only that process subscribes
POD = _V1 + "pod:"  # + pod id: exists while the pod lives
POD_GRACE = _V1 + "pod-grace:"  # + pod id: while this exists, a late pod that is still subscribed lives
RATE = _V1 + "rate:"  # + requests:, tokens: or answers: + tenant: when its allowance is whole again

NAMED_KEYS = _V1 + "named-keys"  # hash of the named API keys' records, by tenant
KEY_DIGESTS = _V1 + "key-digests"  # hash of their tenants, by the SHA-256 of the key
USAGE = _V1 + "usage:"  # + tenant of a named key: hash of what it has used

PROBE = _V1 + "probe"  # A key that exists only inside a script, and the start of channels that carry nothing


def queue_name(model: str, priority: Priority) -> str:
    """What follows QUEUE, SHARE, RUNNING and DOORBELL."""
    return model + BULK if priority is Priority.BATCH else model
