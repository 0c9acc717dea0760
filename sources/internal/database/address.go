package database

import (
	"database/sql/driver"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strings"

	"ingest/internal/connector"
	"ingest/internal/fault"
)

// Address parses the stream's URL, and gives it options.password.
func (s Stream) Address() (*url.URL, error) {
	address, err := connector.ParseDatabaseURL(s.URL, s.Options.Password)
	if err != nil {
		return nil, fmt.Errorf("source %w", err)
	}
	return address, nil
}

// public makes an error safe to leave the connector: it holds no password, and a lost
// connection is worth another try.
func (s Stream) public(err error) error {
	if err == nil {
		return nil
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, driver.ErrBadConn) {
		err = fault.Transient(err)
	}
	address, unparsed := s.Address()
	if unparsed != nil {
		return err
	}
	message := err.Error()
	inLogin, _ := address.User.Password()
	for _, password := range []string{inLogin, address.Query().Get("password"), address.Query().Get("sslpassword")} {
		if password != "" {
			escaped := url.UserPassword("", password).String()[1:]
			message = strings.NewReplacer(password, "***", escaped, "***", url.QueryEscape(password), "***").Replace(message)
		}
	}
	switch {
	case message == err.Error():
		return err
	case fault.IsTransient(err):
		return fault.Transient(errors.New(message))
	}
	return errors.New(message)
}
