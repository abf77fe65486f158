// Package fileverity is a client for the Fileverity API, which checks text, images and documents for AI generation
// and tampering and bills for each check. Its promise: one intent, one idempotency key, one charge.
//
// Make one [Client] with [NewClient] and share it. [Client.DetectText] checks a text. [Client.AnalyzeFile] goes from a file
// to its finished analysis, which [Client.UploadFile], [Client.CreateAnalysis] and [Client.WaitForAnalysis] do in three steps.
// Package fileveritytest has a server to test against.
//
// # Retries
//
// Every POST gets one idempotency key before its first attempt, and every retry sends that key and the same bytes.
// If the service has already done the work, it replays its answer and bills nothing more.
//
// Connection errors, stalls, answers that were cut short or replaced, 408, 429, 5xx but 501, and
// [ErrIdempotencyInProgress] are retried after 1 s, 4 s and 9 s. A retry-after header takes the place of the next wait.
// If it is longer than [WithMaxRetryAfter] or the context allows, the call returns at once with [Error.RetryAfter] set.
// Under a rate limit a client's calls spread their retries, and in an outage only a few of them probe the service.
// Redirects are never followed. docs/retries.md has the whole table.
//
// # Errors
//
// Every error is an [*Error], whose message ends with what to do next. It answers two questions:
// [Error.Outcome] says whether the call ran, and [Error.Retryable] whether repeating it can help.
// To repeat a call, give it the same [WithIntent] or, if it had none, pass [Error.IdempotencyKey] to [WithIdempotencyKey].
// A call with neither is a new intent, and a new charge.
//
// # Intents that outlive a process
//
// A key that the client made dies with the process, and the service forgets any key after 24 hours. Where a crash,
// a replica or a redelivered job can repeat the work, give the client a journal ([WithJournal], package sqljournal)
// and name each call's intent ([WithIntent]). The same name then gets the same answer, for good, at one charge,
// and [Client.LookupIntent] reads it. The rare intent whose answer was lost for over a day waits for a person:
// see [Client.IntentsInDoubt].
//
// # What is assumed
//
// This is not the vendor's own SDK, and it has not been run against the live service. Part of the wire format is assumed,
// and so is one thing that the promise rests on and no client can check: that the service does not bill a request that it
// answers with an error, and keeps the key of work whose caller hung up. docs/service-contract.md has the list.
// [Response.Body], the Extra parameters and [Client.Do] reach whatever this package does not model.
package fileverity
