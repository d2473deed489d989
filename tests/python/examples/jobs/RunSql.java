import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.TableEnvironment;
import org.apache.flink.util.ParameterTool;

/** Runs a SQL script on a Flink cluster inside this process: {@code RunSql SETTINGS SCRIPT}. */
public final class RunSql {
  private RunSql() {}

  public static void main(String[] arguments) throws Exception {
    var settings = ParameterTool.fromPropertiesFile(arguments[0]).toMap();
    var tables = TableEnvironment.create(Configuration.fromMap(settings));
    // A statement ends with a semicolon and an empty line.
    for (String statement : Files.readString(Path.of(arguments[1])).split(";\n\n")) {
      tables.executeSql(statement).await();
    }
  }
}
