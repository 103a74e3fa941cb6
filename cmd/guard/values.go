package main

import (
	"errors"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// duration is a flag that takes what Go does, and also seconds and days as sleep(1) does.
type duration time.Duration

var secondsOrDays = regexp.MustCompile(`^(-?\d+\.?\d*|-?\.\d+)(d?)$`)

func (d *duration) Set(text string) error {
	text = strings.TrimSpace(text)
	scale := time.Duration(1)
	if match := secondsOrDays.FindStringSubmatch(text); match != nil {
		if text = match[1] + "s"; match[2] == "d" {
			text, scale = match[1]+"h", 24
		}
	}
	const century = 100 * 365 * 24 * time.Hour // leaves room to add to it
	parsed, err := time.ParseDuration(text)
	switch {
	case err != nil:
		return errors.New("write seconds, such as 30 or 0.5, or a duration, such as 500ms, 5m, 1h30m or 1d")
	case parsed < 0:
		return errors.New("it must not be negative")
	case parsed > century/scale:
		return errors.New("it must not be more than 100 years")
	}
	*d = duration(parsed * scale)
	return nil
}

func (d *duration) String() string {
	if *d == 0 {
		return "0" // which the help takes for no default
	}
	return time.Duration(*d).String()
}

func (*duration) Type() string { return "duration" }

// count is a flag for a whole number. The usual one reads 010 as eight.
type count int

func (c *count) Set(text string) error {
	n, err := strconv.Atoi(strings.TrimSpace(text))
	if err != nil || n < 0 {
		return errors.New("write a whole number that is not negative")
	}
	*c = count(n)
	return nil
}

func (c *count) String() string { return strconv.Itoa(int(*c)) }
func (*count) Type() string     { return "N" }

// toggle is a flag that takes the usual ways to write yes and no in a variable.
type toggle bool

func (t *toggle) Set(text string) error {
	switch strings.ToLower(strings.TrimSpace(text)) {
	case "true", "t", "1", "yes", "on":
		*t = true
	case "false", "f", "0", "no", "off":
		*t = false
	default:
		return errors.New("write true or false")
	}
	return nil
}

func (t *toggle) String() string { return strconv.FormatBool(bool(*t)) }
func (*toggle) Type() string     { return "bool" }
func (*toggle) IsBoolFlag() bool { return true }

// file is a flag for a path. It is made absolute, since a nested run may be in another directory.
type file string

func (f *file) Set(path string) (err error) {
	if err := notRedisURL("it", path); err != nil {
		return err
	}
	if path != "" {
		path, err = filepath.Abs(path)
	}
	*f = file(path)
	return err
}

func (f *file) String() string { return string(*f) }
func (*file) Type() string     { return "FILE" }

type flagValue[T any] interface {
	*T
	Set(string) error
	String() string
	Type() string
}

// automatic is a flag whose default, auto, leaves the choice to the library.
type automatic[T any, P flagValue[T]] struct {
	value T
	set   bool
}

func (a *automatic[T, P]) Set(text string) error {
	if a.set = !strings.EqualFold(text, "auto"); !a.set {
		return nil
	}
	return P(&a.value).Set(text)
}

func (a *automatic[T, P]) String() string {
	if !a.set {
		return "auto"
	}
	return P(&a.value).String()
}

func (a *automatic[T, P]) Type() string { return P(&a.value).Type() }
