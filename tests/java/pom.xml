<?xml version="1.0" encoding="UTF-8"?>
<!-- The test runner of the Java suite. The client comes with tools/xtask/kafka/pom.xml. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>millrace</groupId>
  <artifactId>java-suite</artifactId>
  <version>0</version>
  <dependencies>
    <dependency>
      <groupId>org.junit.platform</groupId>
      <artifactId>junit-platform-console-standalone</artifactId>
      <version>6.1.3</version>
    </dependency>
  </dependencies>
</project>
