// Package config holds a stage's options: one struct, its defaults, and how it
// is read from a TOML file, the environment and flags.
package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/draftgate/draftgate/kernels"
)

// Config is every option of a stage. Start from [Default]: the zero value is not valid.
type Config struct {
	// Devices is "auto" alone, or names such as "cpu", "cpu:avx2" and "cuda:0".
	Devices []string `toml:"device"`
	// Threads is how many cores a CPU device uses. 0 means all.
	Threads int `toml:"threads"`
	// Seed, unless nil, gives each unseeded request a seed made from it and the request's id.
	Seed *uint64 `toml:"seed"`

	Log      Log      `toml:"log"`
	Timeouts Timeouts `toml:"timeouts"`
	Limits   Limits   `toml:"limits"`
	Serve    Serve    `toml:"serve"`
}

// Log says what is logged, and how.
type Log struct {
	// Level is debug, info, warn, error or off.
	Level string `toml:"level"`
	// Format is text or json.
	Format string `toml:"format"`
}

// Timeouts bound the waits. 0 waits for ever.
type Timeouts struct {
	// Join is how long a round waits for its targets and its mask, and they for it.
	Join time.Duration `toml:"join"`
	// Idle is how long a request is kept without a round.
	Idle time.Duration `toml:"idle"`
	// Launch is how long a device may take over one launch before it counts as hung.
	Launch time.Duration `toml:"launch"`
}

// Limits bound what a stage takes on. Input past one is refused as too_large.
type Limits struct {
	// Vocabulary is the widest row, and the largest vocab_size.
	Vocabulary int `toml:"vocabulary"`
	// Drafts is the most draft tokens in one round.
	Drafts int `toml:"drafts"`
	// History is the most tokens in a request's output.
	History int `toml:"history"`
	// Requests is the most live requests.
	Requests int `toml:"requests"`
	// Streams is the most input streams open at once, over all sessions.
	Streams int `toml:"streams"`
	// BatchBytes is the largest batch, after decompression.
	BatchBytes Bytes `toml:"batch_bytes"`
	// BytesInFlight is each stream's budget. A stream that has used it up waits.
	BytesInFlight Bytes `toml:"bytes_in_flight"`
	// LiveBytes is the most that all live requests hold together, in settings and token counts. 0 is no limit.
	LiveBytes Bytes `toml:"live_bytes"`
	// StateBytes is the most that the states in one batch's verdicts hold together. 0 is no limit.
	StateBytes Bytes `toml:"state_bytes"`
}

// Default returns the options that apply where none is given.
func Default() Config {
	return Config{
		Devices:  []string{"auto"},
		Log:      Log{Level: "info", Format: "text"},
		Timeouts: Timeouts{Join: 30 * time.Second, Idle: 10 * time.Minute, Launch: time.Minute},
		Limits: Limits{
			Vocabulary:    1 << 22,
			Drafts:        1024,
			History:       1 << 24,
			Requests:      1 << 18,
			Streams:       1024,
			BatchBytes:    2 * GiB,
			BytesInFlight: 256 * MiB,
			LiveBytes:     GiB,
			StateBytes:    32 * MiB,
		},
		Serve: defaultServe(),
	}
}

// Validate returns an error with a line for each invalid option, or nil.
// Whether a device exists is found out when it is opened.
func (c *Config) Validate() error {
	var faults []error
	check := func(ok bool, key string, value any, expected string) {
		if !ok {
			faults = append(faults, fmt.Errorf("%s is %v, expected %s", key, value, expected))
		}
	}
	oneOf := func(key, value string, words ...string) {
		check(slices.Contains(words, value), key, fmt.Sprintf("%.40q", value), "one of "+strings.Join(words, ", "))
	}
	upTo := func(key string, value, most int) {
		check(value >= 1 && value <= most, key, value, fmt.Sprintf("1 to %d", most))
	}
	const mostCount = 1<<31 - 1

	autoIsAlone := len(c.Devices) == 1 || !slices.Contains(c.Devices, "auto")
	allNamed := len(c.Devices) > 0 && !slices.Contains(c.Devices, "")
	check(allNamed && autoIsAlone, "device", fmt.Sprintf("%.40q", c.Devices), "auto alone, or a list of device names")
	check(c.Threads >= 0 && c.Threads <= 4096, "threads", c.Threads, "1 to 4096, or 0 for all cores")
	oneOf("log.level", c.Log.Level, "debug", "info", "warn", "error", "off")
	oneOf("log.format", c.Log.Format, "text", "json")
	check(c.Timeouts.Join >= 0, "timeouts.join", c.Timeouts.Join, "a duration, or 0 for none")
	check(c.Timeouts.Idle >= 0, "timeouts.idle", c.Timeouts.Idle, "a duration, or 0 for none")
	check(c.Timeouts.Launch >= 0, "timeouts.launch", c.Timeouts.Launch, "a duration, or 0 for none")
	upTo("limits.vocabulary", c.Limits.Vocabulary, kernels.MaxVocab)
	upTo("limits.drafts", c.Limits.Drafts, kernels.MaxDrafts)
	upTo("limits.history", c.Limits.History, mostCount)
	upTo("limits.requests", c.Limits.Requests, mostCount)
	upTo("limits.streams", c.Limits.Streams, mostCount)
	check(c.Limits.BatchBytes > 0, "limits.batch_bytes", c.Limits.BatchBytes, "a size above 0")
	check(c.Limits.BytesInFlight > 0, "limits.bytes_in_flight", c.Limits.BytesInFlight, "a size above 0")
	check(c.Limits.LiveBytes >= 0, "limits.live_bytes", c.Limits.LiveBytes, "a size, or 0 for no limit")
	check(c.Limits.StateBytes >= 0, "limits.state_bytes", c.Limits.StateBytes, "a size, or 0 for no limit")
	c.Serve.validate(check)
	return errors.Join(faults...)
}
