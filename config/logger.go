package config

import (
	"io"
	"time"

	"github.com/rs/zerolog"
)

// Logger returns a logger that writes to w as these options say. Any goroutine may use it.
func (l Log) Logger(w io.Writer) zerolog.Logger {
	level, err := zerolog.ParseLevel(l.Level)
	if err != nil { // Of the valid levels, zerolog lacks only "off".
		level = zerolog.Disabled
	}
	w = zerolog.SyncWriter(w)
	if l.Format == "text" {
		w = zerolog.ConsoleWriter{Out: w, NoColor: true, TimeFormat: time.TimeOnly}
	}
	return zerolog.New(w).Level(level).With().Timestamp().Logger()
}
