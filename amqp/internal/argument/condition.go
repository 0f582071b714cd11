package argument

import "github.com/runnel/runnel/amqp/internal/wire"

// Condition returns the text of the SQL filter among a consumer's arguments, without parsing it.
func Condition(arguments wire.Table) string {
	condition, _ := Text(arguments[sqlArgument])
	return condition
}
