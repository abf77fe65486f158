package wire

import (
	"encoding/json"
	"errors"
	"slices"
)

// Succeeded reports whether an HTTP status is a success. That any 2xx is one is assumed.
func Succeeded(status int) bool { return status/100 == 2 }

// ReadIdentified decodes an object that is of no use without an id. id points to the field of into that takes it.
// A field of another type than expected stays empty, so that it never costs the id.
func ReadIdentified(body []byte, into any, id *string) error {
	if err := unlessTypeError(json.Unmarshal(body, into)); err != nil {
		return err
	}
	if *id == "" {
		return lacks(`text in "id"`)
	}
	return nil
}

func unlessTypeError(err error) error {
	if err != nil && errors.As(err, new(*json.UnmarshalTypeError)) {
		return nil
	}
	return err
}

func lacks(what string) error { return errors.New("it has no " + what) }

// Progress is what the status of an analysis means.
type Progress int

// The meanings of a status.
const (
	UnknownStatus Progress = iota
	Unfinished
	Completed
	Failed
	Canceled
)

// IsFinished reports whether the analysis is known to have ended, well or badly.
func (p Progress) IsFinished() bool { return p != UnknownStatus && p != Unfinished }

// analysisStatuses holds the status names, all assumed.
var analysisStatuses = map[string]Progress{
	"queued": Unfinished, "pending": Unfinished, "processing": Unfinished, "running": Unfinished, "in_progress": Unfinished,
	"completed": Completed, "succeeded": Completed,
	"failed":   Failed,
	"canceled": Canceled, "cancelled": Canceled,
}

// ExtraStatuses are status names that the user has added.
type ExtraStatuses struct{ Unfinished, Completed []string }

// ProgressOf says what status means. A name that is known here keeps its meaning, whatever the user has added.
func (extra ExtraStatuses) ProgressOf(status string) Progress {
	switch known := analysisStatuses[status]; {
	case known != UnknownStatus:
		return known
	case slices.Contains(extra.Completed, status):
		return Completed
	case slices.Contains(extra.Unfinished, status):
		return Unfinished
	}
	return UnknownStatus
}
